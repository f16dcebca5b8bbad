"""The method: start the contenders, warm them up, alternate their runs, and reconcile the payments."""

import sys
import time
from collections import Counter
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

from . import BenchError, backlog, lango, load, machine, nginx
from .catalog import LARGE, SMALL
from .load import Case, Contender, Figures
from .processes import Server
from .programs import Programs

NGINX, LANGO, LANGO_CATALOG, LANGO_PENDING = "nginx", "lango", "lango-catalog", "lango-pending"
MANY = 32
DRAIN_WITHIN_S = 10

# Cases that a ratio compares stand side by side, so that the machine drifts little between them.
CASES = [
    Case(NGINX, "read", 1),
    Case(LANGO, "read", 1),
    Case(NGINX, "read", MANY),
    Case(LANGO, "read", MANY),
    Case(LANGO_CATALOG, "read", MANY),
    Case(LANGO_CATALOG, "list", 1),
    Case(NGINX, "pay", 1),
    Case(LANGO, "pay", 1),
    Case(NGINX, "pay", MANY),
    Case(LANGO, "pay", MANY),
]
PENDING_CASES = [
    Case(contender, "pay", connections) for connections in (1, MANY) for contender in (LANGO, LANGO_PENDING)
]


@dataclass(frozen=True)
class Results:
    machine: machine.Machine
    seconds: int
    rounds: int
    runs: dict[Case, list[Figures]]
    payments_reconciled: int
    # One figure for each run of the gateway that has pending payments.
    polls_per_s: list[float]


def measure(cases: list[Case], seconds: int, rounds: int, programs: Programs, folder: Path) -> Results:
    host = machine.describe(folder)
    core = host.gateway_core
    with ExitStack() as started:
        upstream = started.enter_context(nginx.upstream(programs.nginx, host.load_core, folder / "upstream"))

        def start_lango(name: str) -> tuple[lango.Lango, Contender]:
            catalog = LARGE if name == LANGO_CATALOG else SMALL
            gateway = started.enter_context(lango.gateway(name, programs.lango, core, folder / name, upstream, catalog))
            return gateway, Contender(gateway.server, gateway.agent_token, catalog, decides=True)

        gateway, single = start_lango(LANGO)
        contenders = {LANGO: single}
        ledgers = [(gateway, single, 0)]
        wanted = {case.contender for case in cases}
        if LANGO_CATALOG in wanted:
            _, contenders[LANGO_CATALOG] = start_lango(LANGO_CATALOG)
        if LANGO_PENDING in wanted:
            polling, contenders[LANGO_PENDING] = start_lango(LANGO_PENDING)
            ledgers.append((polling, contenders[LANGO_PENDING], backlog.SIZE))
            _say(f"leaving {backlog.SIZE:,} payments pending")
            backlog.build(polling, upstream)
        if NGINX in wanted:
            proxy = started.enter_context(nginx.proxy(programs.nginx, core, folder / NGINX, upstream))
            # nginx ignores the token, but has as many bytes to read.
            contenders[NGINX] = Contender(proxy, gateway.agent_token, SMALL, decides=False)
        for name, contender in contenders.items():
            _say(f"{name}: pid {contender.server.pid}")

        _say("warming up")
        for case in cases:
            load.warm_up(contenders[case.contender], case, host.load_core)
        runs: dict[Case, list[Figures]] = {case: [] for case in cases}
        polls_per_s: list[float] = []

        def conditions(case: Case) -> AbstractContextManager[None]:
            if case.contender == LANGO_PENDING:
                return backlog.counting_polls(contenders[LANGO_PENDING].server, upstream, polls_per_s)
            # The gateways share a core, so the polling would otherwise slow the baseline too.
            return contenders[LANGO_PENDING].server.paused() if LANGO_PENDING in wanted else nullcontext()

        for number in range(1, rounds + 1):
            for case in cases:
                _say(f"round {number} of {rounds}: {case}")
                with conditions(case):
                    runs[case].append(load.run(contenders[case.contender], case, seconds, host.load_core))

        # Last, because listing the payments would add to the memory that the runs report.
        reconciled = sum(
            _reconcile(ledger, upstream, contender.payments_acknowledged + pending, pending)
            for ledger, contender, pending in ledgers
        )
        return Results(host, seconds, rounds, runs, reconciled, polls_per_s)


def _reconcile(gateway: lango.Lango, upstream: Server, acknowledged: int, pending: int) -> int:
    """Returns the number of payments, on which the ledger and the upstream must agree."""
    deadline = time.monotonic() + DRAIN_WITHIN_S
    while (states := gateway.payments_by_state())["dispatched"] and time.monotonic() < deadline:
        time.sleep(0.1)
    executed = nginx.payments_executed(upstream, gateway.server.name)
    # wrk hangs up on the calls in flight when a run ends, so it hears of fewer than were made.
    if states != Counter(succeeded=executed - pending, pending=pending) or acknowledged > executed:
        raise BenchError(
            f"the upstream executed {executed} payments and callers heard of {acknowledged}, "
            f"but the ledger of {gateway.server.name} holds {dict(states)}"
        )
    return executed


def _say(progress: str) -> None:
    print(progress, file=sys.stderr)
