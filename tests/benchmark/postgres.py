"""`--only postgres`: one node, two, and one across a slow network, on one real PostgreSQL."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from . import ROOT, lango, machine
from .delay import delayed
from .load import MANY, Case
from .processes import Process, output, pinned
from .report import Report
from .rig import Rig

ONE, TWO, DISTANT = "one node", "two nodes", "one node, 2 ms away"
IN_FLIGHT = 128
ADDED_ROUND_TRIP_S = 0.002
# A run must be much longer than a payment takes.
DISTANT_STRETCH = 4
PAYMENTS_PER_S = {Case(ONE, "pay", IN_FLIGHT): 2500, Case(DISTANT, "pay", IN_FLIGHT): 1500}
CASES = [
    Case(ONE, "read", MANY),
    Case(TWO, "read", MANY),
    Case(ONE, "pay", 1),
    Case(ONE, "pay", MANY),
    Case(TWO, "pay", MANY),
    *PAYMENTS_PER_S,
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

    distant = _start_distant(rig, store)
    contenders = {ONE: one, TWO: two, DISTANT: replace(distant.contender(), database=database)}

    @contextmanager
    def drained(case: Case) -> Iterator[None]:
        yield
        (distant if case.contender == DISTANT else first).drain()

    report = Report(rig, {"postgres_version": version}, [f"PostgreSQL {version}, on loopback."])
    runs = rig.alternate(cases, contenders, drained, lambda case: DISTANT_STRETCH if case.contender == DISTANT else 1)
    medians = report.add_runs(runs)
    for case, least in PAYMENTS_PER_S.items():
        if case in medians:
            name = "postgres_distant_pay_per_s" if case.contender == DISTANT else "postgres_pay_per_s"
            report.figures[name] = rate = medians[case].calls_per_s
            figure = f"Payments per second, {case.connections} in flight, {case.contender}"
            report.judge(figure, f"at least {least:,}", f"{rate:,.0f}", rate >= least)
    report.add_reconciled(first.reconcile(one.tally.payments) + distant.reconcile(contenders[DISTANT].tally.payments))
    second.check_recorded(one.tally)
    distant.check_recorded(contenders[DISTANT].tally)
    return report


def _start_distant(rig: Rig, store: str) -> lango.Lango:
    """It has a database of its own, or its slow hold of the ledger's lock would delay the other nodes."""
    output(["psql", "--no-psqlrc", "--command=CREATE DATABASE distant", store])
    url = urlsplit(store)
    address, _, port = url.netloc.rpartition(":")
    delayed_port = rig.keep(delayed(int(port), ADDED_ROUND_TRIP_S))
    distant_store = url._replace(netloc=f"{address}:{delayed_port}", path="/distant").geturl()
    gateway = rig.keep(lango.install(rig, "distant", store=distant_store).serving())
    gateway.installation.grant_mandate(lango.AGENT)
    return gateway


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
