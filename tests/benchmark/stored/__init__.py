"""`--only stored`: a gateway with a long history and a long payee list, beside an empty one."""

import shutil
import time
from dataclasses import dataclass

from .. import BenchError, lango, reload, say
from ..load import MANY, Case, Figures
from ..report import CALLS, Report, ratio
from ..rig import Rig
from . import evidence, export, originals, pages
from .copies import Copier

EMPTY, STORED = "empty", "stored"
CASES = [
    *(Case(name, "read", MANY) for name in (EMPTY, STORED)),
    *(Case(name, "pay", connections) for connections in (1, MANY) for name in (EMPTY, STORED)),
]
WITHIN = 0.2
DISK_BYTES_PER_CALL = 4_000


@dataclass(frozen=True)
class Sizes:
    calls: int
    records: int
    payees: int


def measure(rig: Rig, cases: list[Case], sizes: Sizes) -> Report:
    if shutil.disk_usage(rig.folder).free < (needed := sizes.calls * DISK_BYTES_PER_CALL):
        raise BenchError(f"{sizes.calls:,} calls need {needed / 1e9:.0f} GB free in {rig.folder.parent}")
    report, installation = Report(rig), lango.install(rig, STORED, policies="policies")
    say("making the original payments")
    originals.make(installation, sizes.payees)

    # A call has two records, so the log reaches its size before the ledger does.
    copier, began = Copier(installation, sizes.calls), time.monotonic()
    copier.grow(until_records=sizes.records)
    seeding_s = time.monotonic() - began
    commands = evidence.measure(installation, copier.records, copier.calls)
    began = time.monotonic()
    copier.grow()
    seeding_s += time.monotonic() - began
    size_gb = copier.path.stat().st_size / 1e9
    report.figures |= {"stored_calls": copier.calls, "stored_records": copier.records, "listed_payees": sizes.payees}
    report.figures |= {"store_gb": size_gb, "seeding_s": seeding_s}
    report.blocks.append(
        f"The store has {copier.calls:,} calls and {copier.records:,} audit records in {size_gb:.1f} GB, "
        f"and {sizes.payees:,} payees are listed."
    )

    empty, stored = lango.start(rig, EMPTY), rig.keep(installation.serving())
    newest_id, executed_before = stored.payments("limit=1")[0]["id"], stored.executed()
    contenders = {EMPTY: empty.contender(), STORED: stored.contender()}
    _compare(report, report.add_runs(rig.alternate(cases, contenders)))
    report.add_reconciled(
        empty.reconcile(contenders[EMPTY].tally.payments)
        + stored.reconcile(contenders[STORED].tally.payments, after_id=newest_id, executed_before=executed_before)
    )
    say("verifying the whole log")
    empty.check_recorded(contenders[EMPTY].tally)
    stored.check_recorded(contenders[STORED].tally, records_before=copier.records)
    export.add_to(report, stored, copier.copied)
    reload.add_to(report, {EMPTY: empty, STORED: stored})
    # Last, because a person's enrolment ends what the admin token may do.
    pages.add_to(report, stored, copier.middle())
    evidence.add_to(report, commands)
    return report


def _compare(report: Report, medians: dict[Case, Figures]) -> None:
    def judge(name: str, figure: str, times: float, *, more_is_better: bool = False) -> None:
        report.figures[f"stored_{name}_vs_empty"] = times
        loss = 1 - times if more_is_better else times - 1
        report.judge(f"{figure}, against the empty store", f"within {WITHIN:.0%}", f"{times - 1:+.1%}", loss <= WITHIN)

    pairs = [(it, medians[it], medians[Case(EMPTY, it.workload, it.connections)]) for it in medians]
    for case, stored, empty in (pair for pair in pairs if pair[0].contender == STORED):
        name, call = case.workload, CALLS[case.workload]
        if case.connections == MANY:
            judge(f"{name}_cpu", f"CPU per {call.lower()}", ratio(stored.cpu_us_per_call, empty.cpu_us_per_call))
            rate = ratio(stored.calls_per_s, empty.calls_per_s)
            judge(f"{name}_rate", f"{call}s per second", rate, more_is_better=True)
        else:
            judge(f"{name}_p50", f"p50 for a {call.lower()} on one connection", ratio(stored.p50_ms, empty.p50_ms))
    stored_mb, empty_mb = (
        max(it.resident_mb or 0 for case, it in medians.items() if case.contender == name) for name in (STORED, EMPTY)
    )
    judge("memory", "Memory", ratio(stored_mb, empty_mb))
