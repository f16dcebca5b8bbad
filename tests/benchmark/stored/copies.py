"""Multiplies the original calls inside SQLite, far faster than a gateway could make them."""

import hashlib
import json
import os
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from .. import ROOT, say
from ..lango import Installation
from .compression import Dictionary

# As in load.lua, so the load pays people who have a history.
PAYEES = 100_000
# A prime, which scatters consecutive copies over the payees.
PAYEE_STEP = 7919
DAY_MS = 86_400_000
HISTORY_MS = 100 * DAY_MS
HOUR_MS = 3_600_000
BATCH = 10_000
INSTANT = re.compile(r'(?<=")\d{4}-\d\d-\d\dT[\d:.]+Z(?=")')
RESULT_WORDS = ROOT / "gateway/store/result_dictionary.txt"
SALT = re.compile(r'(?<="salt":")[^"]+')


class Particulars(NamedTuple):
    """What tells one copy from another."""

    id: str
    key: str
    payee: str
    reference: str
    at: str


@dataclass(frozen=True)
class Template:
    """Text, cut at the places where a copy's particulars go."""

    pieces: list[str]
    places: list[int]

    @staticmethod
    def of(text: str, original: Particulars) -> "Template":
        text = SALT.sub(original.id, INSTANT.sub(original.at, text))
        parts = re.split(f"({'|'.join(re.escape(value) for value in original if value)})", text)
        return Template(parts, [original.index(value) for value in parts[1::2]])

    def fill(self, particulars: Particulars) -> str:
        pieces = self.pieces.copy()
        pieces[1::2] = [particulars[place] for place in self.places]
        return "".join(pieces)


@dataclass(frozen=True)
class Packed:
    """The template of a compressed column."""

    template: Template
    dictionary: Dictionary
    digest: int

    def fill(self, particulars: Particulars) -> bytes:
        return self.dictionary.pack(self.template.fill(particulars))


class Original:
    """One real call, with all the rows that it left."""

    def __init__(self, store: sqlite3.Connection, row: sqlite3.Row, dictionaries: dict[int, Dictionary]) -> None:
        def packed(source: sqlite3.Row, column: str) -> Packed:
            digest = 0 if column == "result" else source["dictionary"]
            return Packed(Template.of(dictionaries[digest].unpack(source[column]), own), dictionaries[digest], digest)

        call = json.loads(dictionaries[row["dictionary"]].unpack(row["body"]))
        reference = call.get("reference") or ""
        own = Particulars(call["intent"]["id"], row["key"], row["payee"], reference, call["created_at"])
        self.agent, self.state, self.amount = row["agent"], row["state"], call["intent"]["payment"]["amount"]
        self.body, self.result_bytes = packed(row, "body"), row["result_bytes"]
        self.result = packed(row, "result") if row["result"] else None
        names = store.execute("SELECT name FROM names WHERE call = ?", [row["id"]])
        self.names = [Template.of(name, own) for (name,) in names]
        self.entries, self.spent_minor = [], 0
        for entry in store.execute("SELECT * FROM entries"):
            if own.id in (text := dictionaries[entry["dictionary"]].unpack(entry["body"])):
                self.entries.append((entry["names_payee"], packed(entry, "body")))
                self.spent_minor += json.loads(text)["amount"]
        records = store.execute("SELECT * FROM audit WHERE call = ? ORDER BY seq", [row["id"]])
        self.records = [(packed(record, "body"), packed(record, "personal")) for record in records]


class Copier:
    """Grows a store that is not being served. The copies are spread over 100 days that ended two days ago."""

    def __init__(self, installation: Installation, wanted_calls: int) -> None:
        self.installation, self.path = installation, installation.database
        with closing(sqlite3.connect(self.path)) as store:
            store.row_factory = sqlite3.Row
            rows = store.execute("SELECT digest, words FROM dictionaries")
            dictionaries = {0: Dictionary(RESULT_WORDS.read_bytes())} | {row[0]: Dictionary(row[1]) for row in rows}
            ended = store.execute("SELECT * FROM calls WHERE state IN ('succeeded', 'failed', 'denied') ORDER BY id")
            self.originals = [Original(store, row, dictionaries) for row in ended.fetchall()]
            self.calls: int = store.execute("SELECT count(*) FROM calls").fetchone()[0]
        self.records, self.copied, self.wanted = 0, 0, wanted_calls - self.calls
        self.first_ms = int(time.time() * 1000) - 2 * DAY_MS - HISTORY_MS

    def middle(self) -> Particulars:
        """A payment that succeeded, half-way through the history."""
        return self._particulars(self.wanted // 2 // len(self.originals) * len(self.originals))[1]

    def grow(self, until_records: float = float("inf")) -> None:
        with closing(sqlite3.connect(self.path)) as store:
            store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -400000;")
            newest = "SELECT seq, lower(hex(hash)) FROM audit ORDER BY seq DESC LIMIT 1"
            self.records, head = store.execute(newest).fetchone()
            while self.copied < self.wanted and self.records < until_records:
                head = self._add_batch(store, head, until_records)
                if self.copied % (10 * BATCH) < BATCH:
                    say(f"{self.calls:,} calls and {self.records:,} records are stored")
            store.executescript("DELETE FROM balances; DELETE FROM meters; PRAGMA journal_mode = WAL;")
        # Writing back gigabytes would otherwise slow the syncs of the runs.
        with self.path.open("rb") as file:
            os.fsync(file.fileno())
        # On starting, the gateway sums its budgets anew from the entries, and signs the log's new end.
        with self.installation.serving():
            pass

    def _add_batch(self, store: sqlite3.Connection, head: str, until_records: float) -> str:
        calls, names, entries, records = [], [], [], []
        # Of its counters, a running gateway would have pruned all but these by now.
        paid: Counter[str] = Counter()
        for number in range(self.copied, min(self.copied + BATCH, self.wanted)):
            if self.records >= until_records:
                break
            original, (at_ms, own) = self.originals[number % len(self.originals)], self._particulars(number)
            call, agent = bytes.fromhex(own.id.replace("-", "")), original.agent
            fingerprints = [_short(_digest(*who, "out", own.payee, original.amount)) for who in ([agent], [])]
            searched = (call, agent, own.key, own.payee, original.state, *fingerprints, at_ms + HOUR_MS)
            result = original.result.fill(own) if original.result else None
            calls.append((*searched, original.body.digest, original.body.fill(own), original.result_bytes, result))
            names += [(name.fill(own), call) for name in original.names]
            entries += [(names_payee, entry.digest, entry.fill(own)) for names_payee, entry in original.entries]
            if original.spent_minor:
                paid[f"payee {own.payee} paid"] += 1
            for parts in original.records:
                body, personal = (part.template.fill(own) for part in parts)
                self.records, personal_digest = self.records + 1, _digest(personal)
                head, pack = _digest(head, str(self.records), body, personal_digest), parts[0].dictionary.pack
                hashes = map(bytes.fromhex, (head, personal_digest))
                records.append((self.records, *hashes, call, parts[0].digest, pack(body), pack(personal)))
        with store:
            columns = "id, agent, key, payee, state, fingerprint, payment_fingerprint, remembered_until"
            _insert(store, "calls", f"{columns}, dictionary, body, result_bytes, result", calls)
            _insert(store, "names", "name, call", names)
            _insert(store, "entries", "names_payee, dictionary, body", entries)
            _insert(store, "audit", "seq, hash, personal_digest, call, dictionary, body, personal", records)
            store.executemany(
                "INSERT INTO counters VALUES (?, 0, ?) ON CONFLICT DO UPDATE SET amount = amount + excluded.amount",
                paid.items(),
            )
        self.copied, self.calls = self.copied + len(calls), self.calls + len(calls)
        return head

    def _particulars(self, number: int) -> tuple[int, Particulars]:
        at_ms = self.first_ms + HISTORY_MS * number // self.wanted
        return at_ms, Particulars(
            # A UUID of version 7, which starts with its time.
            id=f"{at_ms >> 16:08x}-{at_ms & 0xFFFF:04x}-7000-8000-{number:012x}",
            key=f"copy-{number:012}",
            payee=f"+2547120{number * PAYEE_STEP % PAYEES:05}",
            reference=f"OLD-{number}",
            at=datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        )


def _insert(store: sqlite3.Connection, table: str, columns: str, rows: Sequence[tuple[object, ...]]) -> None:
    places = ", ".join("?" for _ in columns.split(","))
    store.executemany(f"INSERT INTO {table} ({columns}) VALUES ({places})", rows)


def _short(digest: str) -> int:
    return int.from_bytes(bytes.fromhex(digest[:16]), "big", signed=True)


def _digest(*parts: str) -> str:
    """As docs/reference/audit.md defines it."""
    digest = hashlib.sha256()
    for part in map(str.encode, parts):
        digest.update(len(part).to_bytes(8, "big") + part)
    return digest.hexdigest()
