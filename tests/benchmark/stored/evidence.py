"""Times the commands that read the whole audit log, and checks what each produced."""

import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from .. import BenchError, say
from ..lango import Installation
from ..programs import GNU_TIME
from ..report import Report

WITHIN_S = 60
WITHIN_MB = 200
DECISIONS_PER_S = 10_000
GIVE_UP_S = 1200


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_resident_mb: float


@dataclass(frozen=True)
class Commands:
    records: int
    costs: dict[str, Cost]
    decisions: int
    replay: Cost


def measure(installation: Installation, least_records: int, least_decisions: int) -> Commands:
    printed, export = installation.folder / "printed", installation.folder / "export"

    def run(*arguments: str | Path, to: Path = printed) -> Cost:
        say(f"lango {' '.join(map(str, arguments))}")
        return _cost(installation.command(*arguments), to)

    costs = {"`audit verify`": run("--json", "audit", "verify")}
    verified = json.loads(printed.read_text())
    records = verified["records"]
    _check(least_records <= records == verified["signed_through"], f"`audit verify` found {verified}")

    costs["`audit export --format csv`"] = run("audit", "export", "--format", "csv", to=export)
    with export.open("rb") as lines:
        _check(sum(1 for _ in lines) == records + 1, "the CSV does not have a heading and a row for each record")
    costs["`audit export`"] = run("audit", "export", to=export)
    key = installation.run("audit", "key")
    costs["`audit verify` of that export"] = run("--json", "audit", "verify", export, "--public-key", key)
    _check(json.loads(printed.read_text())["records"] == records, "the export does not have every record")
    export.unlink()

    costs["`oscal export`"] = run("--json", "oscal", "export", "--out", installation.folder / "oscal")
    findings = json.loads(printed.read_text())["findings"]
    enforced = {state for objective, state in findings.items() if objective.endswith("_enforced")}
    _check(enforced == {"satisfied"}, f"`oscal export` found {findings}")

    # It fails if any decision would change.
    replay = run("--json", "policy", "replay", "--candidate", installation.folder / "policies")
    decisions = json.loads(printed.read_text())["decisions"]
    _check(decisions >= least_decisions, f"`policy replay` made {decisions} decisions for {least_decisions} calls")
    return Commands(records, costs, decisions, replay)


def add_to(report: Report, commands: Commands) -> None:
    rate = commands.decisions / commands.replay.seconds
    report.figures |= {"replay_decisions_per_s": rate, "commands": asdict(commands)}
    figure, target = f"`policy replay`, {commands.decisions:,} decisions", f"{DECISIONS_PER_S:,} a second"
    report.judge(figure, target, f"{rate:,.0f} a second", rate >= DECISIONS_PER_S)
    for name, cost in commands.costs.items():
        report.judge(
            f"{name}, {commands.records:,} records",
            f"under {WITHIN_S} s and {WITHIN_MB} MB",
            f"{cost.seconds:.1f} s, {cost.peak_resident_mb:.0f} MB",
            cost.seconds < WITHIN_S and cost.peak_resident_mb < WITHIN_MB,
        )


def _cost(command: list[str | Path], to: Path) -> Cost:
    # Linux would count this process's own peak in that of a direct child.
    timed = ["timeout", str(GIVE_UP_S), GNU_TIME, "--format=%e %M", *command]
    with to.open("wb") as sink, subprocess.Popen(timed, stdout=sink, stderr=subprocess.PIPE, text=True) as process:
        try:
            errors = process.communicate()[1]
        finally:
            # If the benchmark is interrupted, `timeout` passes this on to all that it started.
            process.terminate()
    _check(process.returncode == 0, f"`{' '.join(map(str, command))}` ended with {process.returncode}:\n{errors}")
    seconds, kibibytes = errors.split()[-2:]
    return Cost(float(seconds), int(kibibytes) * 1024 / 1e6)


def _check(holds: bool, fault: str) -> None:
    if not holds:
        raise BenchError(fault)
