"""`--only postgres`: one node and two, on one real PostgreSQL."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from . import ROOT, lango, machine
from .load import MANY, Case
from .processes import Process, output, pinned
from .report import Report
from .rig import Rig

ONE, TWO = "one node", "two nodes"
CASES = [
    Case(ONE, "read", MANY),
    Case(TWO, "read", MANY),
    Case(ONE, "pay", 1),
    Case(ONE, "pay", MANY),
    Case(TWO, "pay", MANY),
]
SCRIPT = ROOT / "tests" / "postgres"
# The first start may install it.
START_WITHIN_S = 600


def measure(rig: Rig, cases: list[Case]) -> Report:
    store, database, version = rig.keep(_server(rig.machine.database_core))
    first = rig.keep(lango.install(rig, "first", store=store).serving())
    first.installation.grant_mandate(lango.AGENT)
    beside = lango.install(rig, "second", beside=first.installation, store=store)
    second = rig.keep(beside.serving(rig.machine.second_node_core))
    # They share a ledger, and so a tally.
    one = replace(first.contender(), database=database)
    two = replace(one, urls=[*one.urls, second.server.mcp_url], processes=[*one.processes, second.server])

    report = Report(rig, {"postgres_version": version}, [f"PostgreSQL {version}, on loopback."])
    report.add_runs(rig.alternate(cases, {ONE: one, TWO: two}))
    report.add_reconciled(first.reconcile(one.tally.payments))
    beside.run("audit", "verify")
    return report


@contextmanager
def _server(core: int) -> Iterator[tuple[str, Process, str]]:
    # Under root the server runs as nobody, who may not be able to reach the checkout.
    with tempfile.TemporaryDirectory(prefix="lango-bench-", dir="/var/tmp") as folder:
        machine.disk_filesystem(Path(folder))
        data = Path(folder) / "data"
        try:
            url = output(pinned(core, [SCRIPT, "start", folder]), timeout_s=START_WITHIN_S)
            pid = int((data / "postmaster.pid").read_text().split()[0])
            yield f"{url}/postgres", Process(pid), (data / "PG_VERSION").read_text().strip()
        finally:
            if (data / "postmaster.pid").exists():
                output([SCRIPT, "stop", folder])
