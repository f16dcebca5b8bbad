"""Measures how many bytes each kind of call adds to a running gateway's SQLite store."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager

from . import nginx
from .lango import Lango


class Growth:
    def __init__(self, gateway: Lango) -> None:
        self.installation = gateway.installation
        self.added_bytes: Counter[str] = Counter()
        self.calls: Counter[str] = Counter()

    @contextmanager
    def during(self, workload: str) -> Iterator[None]:
        bytes_before, calls_before = self._used_bytes(), self._calls()
        yield
        self.added_bytes[workload] += self._used_bytes() - bytes_before
        self.calls[workload] += self._calls() - calls_before

    def bytes_per_call(self, workload: str) -> float | None:
        return self.added_bytes[workload] / self.calls[workload] if self.calls[workload] else None

    def _calls(self) -> int:
        """The upstream's count, which includes the calls that wrk hung up on."""
        counts = nginx.counts(self.installation.rig.upstream, self.installation.name)
        return counts.reads + counts.payments

    def _used_bytes(self) -> int:
        """Whole pages, with indexes and unused space. The file's size would miss those still in the WAL."""
        query = "SELECT (page_count - freelist_count) * page_size "
        query += "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        with closing(sqlite3.connect(f"{self.installation.database.as_uri()}?mode=ro", uri=True)) as store:
            return int(store.execute(query).fetchone()[0])
