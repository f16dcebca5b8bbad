"""Gathers a part's figures and verdicts, and prints them as Markdown or as JSON."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, field

from .load import Case, Figures
from .rig import Rig, Runs

MEMORY_MB = 25
CALLS = {"read": "Read", "large": "Read, 64 KB", "pay": "Payment", "list": "`tools/list`"}
CALLS |= {"nested": "Payment, nested", "listed": "List of payments"}


@dataclass(frozen=True)
class Target:
    figure: str
    target: str
    measured: str
    met: bool


@dataclass
class Report:
    rig: Rig
    # Members of the JSON document; `blocks` says the same to people.
    figures: dict[str, object] = field(default_factory=dict)
    blocks: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def judge(self, figure: str, target: str, measured: str, met: bool) -> None:
        self.targets.append(Target(figure, target, measured, met))

    def judge_memory(self, figure: str, without_binary_mb: float, whole_mb: float, limit_mb: int = MEMORY_MB) -> None:
        measured = f"{without_binary_mb:.1f} MB ({whole_mb:.1f} MB with them)"
        self.judge(figure, f"under {limit_mb} MB without the binary's pages", measured, without_binary_mb < limit_mb)

    def add_runs(self, runs: Runs) -> dict[Case, Figures]:
        """Returns each case's medians."""
        medians = {case: _median(figures) for case, figures in runs.items()}
        self.figures |= {"seconds": self.rig.seconds, "rounds": self.rig.rounds}
        self.figures["cases"] = [
            {**asdict(case), **asdict(medians[case]), "runs": [asdict(run) for run in runs[case]]} for case in runs
        ]
        headings = ["Call", "Through", "Connections", "Calls/s", "p50 ms", "p99 ms"]
        headings += ["CPU µs per call (range)", "Memory MB", "Without the binary"]
        if any(median.database_cpu_us_per_call is not None for median in medians.values()):
            headings.append("Database CPU µs per call")
        self.blocks.append(f"Medians of {self.rig.rounds} alternating run(s) of {self.rig.seconds} s:")
        self.blocks.append(table(headings, (_row(case, medians[case], runs[case])[: len(headings)] for case in runs)))
        return medians

    def add_reconciled(self, payments: int) -> None:
        self.figures["payments_reconciled"] = payments
        if payments:
            self.blocks.append(f"The ledger and the upstream agree on {payments:,} payments.")

    def as_json(self) -> str:
        targets = [asdict(target) for target in self.targets]
        return json.dumps({"machine": asdict(self.rig.machine), "targets": targets, **self.figures}, indent=2)

    def as_markdown(self) -> str:
        host = self.rig.machine
        opening = f"{host.cpu_model}, {host.cores} cores; {host.filesystem}, {host.disk_sync_ms:.2f} ms per sync."
        rows = [[it.figure, it.target, it.measured, "met" if it.met else "missed"] for it in self.targets]
        verdicts = [table(["Figure", "Target", "Measured", "Result"], rows)] if rows else []
        return "\n\n".join([opening, *self.blocks, *verdicts])


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in [headings, *rows])
    return "\n".join([head, "|---" * len(headings) + "|", *body])


def ratio(figure: float | None, baseline: float | None) -> float:
    """Of two figures that were measured. CPU is counted in ticks, so a tiny run could give a baseline of zero."""
    assert figure is not None
    assert baseline is not None
    return figure / baseline if baseline else float("inf")


def _row(case: Case, median: Figures, runs: list[Figures]) -> list[str]:
    cpu_us = [run.cpu_us_per_call for run in runs if run.cpu_us_per_call is not None]
    return [
        CALLS[case.workload],
        case.contender,
        str(case.connections),
        _whole(median.calls_per_s),
        f"{median.p50_ms:.2f}",
        f"{median.p99_ms:.2f}",
        _whole(median.cpu_us_per_call) + (f" ({min(cpu_us):,.0f} to {max(cpu_us):,.0f})" if cpu_us else ""),
        _whole(median.resident_mb),
        _whole(median.resident_without_binary_mb),
        _whole(median.database_cpu_us_per_call),
    ]


def _whole(figure: float | None) -> str:
    return "unknown" if figure is None else f"{figure:,.0f}"


def _median(runs: list[Figures]) -> Figures:
    columns = zip(*map(astuple, runs), strict=True)
    rate, p50, p99, *optional = columns
    medians = (None if None in column else statistics.median(column) for column in optional)
    return Figures(statistics.median(rate), statistics.median(p50), statistics.median(p99), *medians)
