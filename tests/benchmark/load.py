"""Runs wrk against one contender, to warm it up or to time it."""

import json
import os
import time
from dataclasses import dataclass

from . import HERE, BenchError
from .catalog import Catalog
from .processes import LOOPBACK, Server, output, pinned

REPLY_WITHIN_S = 10
WARM_UP_S = 1
# Calls in flight when wrk stops, and audit records written behind the reply, belong to the run's CPU.
SETTLE_S = 0.25


@dataclass(frozen=True)
class Case:
    contender: str
    workload: str
    connections: int

    def __str__(self) -> str:
        return f"{self.contender}, {self.workload}, {self.connections} connection(s)"


@dataclass(frozen=True)
class Figures:
    calls_per_s: float
    p50_ms: float
    p99_ms: float
    cpu_us_per_call: float
    resident_mb: float


@dataclass
class Contender:
    server: Server
    token: str
    catalog: Catalog
    decides: bool
    # Ids go on from run to run, because idempotency keys, payees and amounts derive from them.
    last_id: int = 0
    payments_acknowledged: int = 0


@dataclass(frozen=True)
class Summary:
    """What load.lua prints."""

    right: int
    wrong: int
    first_wrong: str
    lost: int
    last_id: int
    duration_us: int
    p50_us: int
    p99_us: int


def warm_up(contender: Contender, case: Case, core: int) -> None:
    # A first call may load tables, and on a slow machine outlast one warm-up.
    if not any(_drive(contender, case, WARM_UP_S, core).right for _ in range(REPLY_WITHIN_S // WARM_UP_S)):
        raise BenchError(f"{case}: no reply in {REPLY_WITHIN_S} s")


def run(contender: Contender, case: Case, seconds: int, core: int) -> Figures:
    cpu_before_s = contender.server.cpu_s()
    summary = _drive(contender, case, seconds, core)
    cpu_s = contender.server.cpu_s() - cpu_before_s
    if not summary.right:
        raise BenchError(f"{case}: no reply in {seconds} s")
    return Figures(
        calls_per_s=summary.right / summary.duration_us * 1e6,
        p50_ms=summary.p50_us / 1000,
        p99_ms=summary.p99_us / 1000,
        cpu_us_per_call=cpu_s / summary.right * 1e6,
        resident_mb=contender.server.resident_mb(),
    )


def _drive(contender: Contender, case: Case, seconds: int, core: int) -> Summary:
    url = f"http://{LOOPBACK}:{contender.server.port}/mcp"
    tools = contender.catalog.upstreams * contender.catalog.tools_each
    wrk = ["wrk", "--threads=1", f"--connections={case.connections}", f"--duration={seconds}"]
    wrk += [f"--timeout={REPLY_WITHIN_S}", f"--script={HERE / 'load.lua'}", url]
    wrk += ["--", case.workload, str(contender.last_id), str(tools), "decided" if contender.decides else "plain"]
    printed = output(pinned(core, wrk), {**os.environ, "BENCH_TOKEN": contender.token}, seconds + 30)
    time.sleep(SETTLE_S)

    try:
        summary = Summary(**json.loads(printed.rpartition("\n")[2]))
    except json.JSONDecodeError as error:
        raise BenchError(f"{case}: wrk printed no summary:\n{printed}") from error
    if summary.wrong:
        raise BenchError(f"{case}: {summary.wrong} wrong replies, {summary.right} right. First: {summary.first_wrong}")
    if summary.lost:
        raise BenchError(f"{case}: {summary.lost} socket errors or timeouts, {summary.right} right replies")
    contender.last_id = summary.last_id
    if case.workload == "pay":
        contender.payments_acknowledged += summary.right
    return summary
