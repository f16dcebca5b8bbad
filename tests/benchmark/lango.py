"""Configures and runs Lango with every check on, and with limits high enough that calls pass."""

import json
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import ROOT, BenchError, nginx
from .catalog import SMALL, Catalog
from .load import Contender, Tally
from .processes import LOOPBACK, Server, free_port, output, pinned, serving
from .rig import Rig

AGENT = "bench-agent"
AGENT_SCOPES = "payments:status payments:execute"
PLENTY = "1,000,000,000,000 KES"
PAGE = 1000
DRAIN_WITHIN_S = 30
VERIFY_WITHIN_S = 600


@dataclass(frozen=True)
class Installation:
    """A folder with a configuration, whether or not it is being served."""

    rig: Rig
    name: str
    port: int
    catalog: Catalog

    @property
    def folder(self) -> Path:
        return self.rig.folder / self.name

    @property
    def database(self) -> Path:
        return self.folder / "data" / "lango.db"

    def block_payees(self, count: int) -> str:
        """Writes a policy folder that blocks so many payees, none of whom the load pays, and returns the last."""
        blocked = [f"+25471{4_000_000 + number}" for number in range(count)]
        (self.folder / "policies").mkdir()
        (self.folder / "policies" / "payees.json").write_text(json.dumps({"blocked_payees": blocked}))
        return blocked[-1]

    def command(self, *arguments: str | Path) -> list[str | Path]:
        return [self.rig.programs.lango, "--config", self.folder / "lango.toml", *arguments]

    def run(self, *arguments: str | Path, token: str | None = None, timeout_s: float = 60) -> str:
        # An inherited LANGO_URL would aim the command at some other gateway.
        env = {name: value for name, value in os.environ.items() if name not in ("LANGO_URL", "LANGO_TOKEN")}
        return output(self.command(*arguments), env | ({"LANGO_TOKEN": token} if token else {}), timeout_s)

    def token(self, subject: str, scopes: str) -> str:
        return self.run("token", "--subject", subject, "--scope", scopes)

    def admin_token(self) -> str:
        return self.token("bench-admin", "admin:budget approvals:decide")

    def grant_mandate(self, agent: str) -> None:
        terms = ["--agent", agent, "--total", PLENTY, "--per-call", "50,000 KES", "--expires", "1d"]
        # Granting takes fresh proof, which a token is only for its first 15 minutes.
        self.run("mandates", "create", *terms, token=self.admin_token())

    @contextmanager
    def serving(self, core: int | None = None) -> Iterator["Lango"]:
        command = pinned(self.rig.machine.gateway_core if core is None else core, self.command("serve"))
        with serving(self.name, command, self.port, self.folder) as server:
            yield Lango(self, server, self.token(AGENT, AGENT_SCOPES), self.admin_token())


@dataclass(frozen=True)
class Lango:
    installation: Installation
    server: Server
    agent_token: str
    admin_token: str

    def contender(self) -> Contender:
        return Contender("lango", [self.server.mcp_url], [self.server], self.agent_token, self.installation.catalog)

    def payments(self, query: str) -> list[dict[str, str]]:
        page: list[dict[str, str]] = json.loads(self.server.get(f"/api/payments?{query}", self.admin_token))
        return page

    def executed(self) -> int:
        return nginx.counts(self.installation.rig.upstream, self.server.name).payments

    def metric(self, name: str) -> dict[str, int]:
        """Each sample's value, by its labels."""
        samples = re.findall(rf"^{name}{{(.*)}} (\d+)", self.server.get("/metrics").decode(), re.MULTILINE)
        return {labels: int(value) for labels, value in samples}

    def drain(self) -> None:
        """Waits for the payments that wrk hung up on, which would otherwise burden the next run."""
        deadline, executed = time.monotonic() + DRAIN_WITHIN_S, -1
        while executed != (executed := self.executed()) or self.payments("state=dispatched&limit=1"):
            if time.monotonic() > deadline:
                raise BenchError(f"{self.server.name} still has payments in flight after {DRAIN_WITHIN_S} s")
            time.sleep(0.1)

    def check_recorded(self, tally: Tally, *, records_before: int = 0, records_per_payment: int = 2) -> int:
        """Returns the length of the audit log, which must verify. Counting a read is cheaper than recording it."""
        verified = json.loads(self.installation.run("--json", "audit", "verify", timeout_s=VERIFY_WITHIN_S))
        records: int = verified["records"]
        reads = tally.calls - tally.payments
        if records - records_before < reads + records_per_payment * tally.payments:
            raise BenchError(f"{self.server.name} has only {records - records_before} audit records for {tally}")
        return records

    def reconcile(self, acknowledged: int, *, pending: int = 0, after_id: str = "", executed_before: int = 0) -> int:
        """Returns the number of payments, on which the ledger and the upstream must agree."""
        deadline = time.monotonic() + DRAIN_WITHIN_S
        while (states := self._payments_by_state(after_id))["dispatched"] and time.monotonic() < deadline:
            time.sleep(0.1)
        executed = self.executed() - executed_before
        # wrk hangs up on the calls in flight when a run ends, so it hears of fewer than were made.
        if states != Counter(succeeded=executed - pending, pending=pending) or acknowledged + pending > executed:
            raise BenchError(
                f"the upstream executed {executed} payments and callers heard of {acknowledged + pending}, "
                f"but the ledger of {self.server.name} holds {dict(states)}"
            )
        return executed

    def _payments_by_state(self, after_id: str) -> Counter[str]:
        states: Counter[str] = Counter()
        before = ""
        while page := [payment for payment in self.payments(f"limit={PAGE}{before}") if payment["id"] > after_id]:
            states.update(payment["state"] for payment in page)
            before = f"&before={page[-1]['id']}"
        return states


def install(
    rig: Rig,
    name: str,
    catalog: Catalog = SMALL,
    *,
    beside: Installation | None = None,
    tables: str = "",
    **settings: str,
) -> Installation:
    """`settings` and `tables` go in lango.toml. A node `beside` another shares its public URL and upstream counts."""
    installation = Installation(rig, name, free_port(), catalog)
    first, folder = beside or installation, installation.folder
    folder.mkdir()
    (folder / "profile.json").write_text(_profile())
    (folder / "manifest.toml").write_text(catalog.manifest())
    settings |= {"listen": f"{LOOPBACK}:{installation.port}", "public_url": f"http://{LOOPBACK}:{first.port}/mcp"}
    if "store" in settings:
        settings["store_key"] = "the key that every node of the benchmark has"
    config = _config(settings, nginx.url(rig.upstream, first.name, catalog), catalog)
    (folder / "lango.toml").write_text(f"{config}\n{tables}")
    return installation


def start(rig: Rig, name: str, catalog: Catalog = SMALL) -> Lango:
    """A new gateway that is ready for the load, and runs until the rig ends."""
    gateway = rig.keep(install(rig, name, catalog).serving())
    gateway.installation.grant_mandate(AGENT)
    return gateway


def _profile() -> str:
    profile = json.loads((ROOT / "profiles" / "en-KE.json").read_text())
    profile["max_payments_per_minute"] = 1_000_000_000
    profile["limits"]["KES"] |= dict.fromkeys(["aml_daily_limit", "first_payee_from", "split_from"], PLENTY)
    return json.dumps(profile)


def _config(settings: dict[str, str], url: str, catalog: Catalog) -> str:
    tables = ["".join(f'{key} = "{value}"\n' for key, value in {"profile": "./profile.json", **settings}.items())]
    upstream = '[upstreams.bank{}]\nmanifest = "./manifest.toml"\nurl = "{}"\n'
    tables += [upstream.format(number, url) for number in range(catalog.upstreams)]
    # The load calls this upstream by its tools' own names, so every contender gets the same request.
    tables[-1] += 'prefix = ""\n'
    tables.append(f'[[budgets]]\nname = "agent-daily"\nper = "agent"\nwindow = "day"\nlimit = "{PLENTY}"\n')
    # Every read is to be recorded, which is more work than counting it.
    tables.append("[disk]\nreads_mb_per_day = 1000000\n")
    return "\n".join(tables)
