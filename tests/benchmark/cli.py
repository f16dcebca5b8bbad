"""The command line of `tests/bench`."""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from . import (
    ROOT,
    BenchError,
    batches,
    comparison,
    peaks,
    postgres,
    programs,
    rig,
    shadow,
    shapes,
    soak,
    statements,
    stored,
)
from .cases import CASES, NGINX, NGINX_WORKING, SELECTIONS
from .load import MANY, Case
from .peers import FASTMCP, PEER, Peer
from .processes import Process, free_port
from .report import Report

PARTS = {**SELECTIONS, "stored": stored.CASES, "postgres": postgres.CASES, "shadow": shadow.CASES}
# Many short runs, because a shared machine's speed drifts within seconds.
SECONDS, ROUNDS = 1, 15
SECONDS_OF, ROUNDS_OF = {"soak": 5, "postgres": 2}, {"headline": 3, "postgres": 5}
PAYEES, PEAK_PAYEES = 100_000, 1_000_000
PEER_UPSTREAM_PORT = 8403


def main() -> int:
    options = _options()
    # Unwinding, as on Ctrl-C, is what stops the servers and removes their folder.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        if options.peer_pid:
            Process(options.peer_pid).cpu_s()
        found, port = programs.prepare(), options.upstream_port if options.peer else free_port()
        seconds = options.seconds or SECONDS_OF.get(options.only, SECONDS)
        rounds = options.rounds or ROUNDS_OF.get(options.only, ROUNDS)
        (ROOT / "target").mkdir(exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "target") as folder,
            rig.set_up(found, Path(folder), port, seconds, rounds) as ready,
        ):
            report = _measure(ready, options)
    except BenchError as error:
        print(f"BENCHMARK FAILED: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    print(report.as_json() if options.json else report.as_markdown())
    return 0


def _measure(ready: rig.Rig, options: argparse.Namespace) -> Report:
    match options.only:
        case "soak":
            return soak.measure(ready, options.calls, options.payment_every)
        case "batches":
            return batches.measure(ready, options.batch_rows)
        case "peaks":
            return peaks.measure(ready, options.payees or PEAK_PAYEES)
        case "shadow":
            return shadow.measure(ready, _cases(options))
        case "shapes":
            return shapes.measure(ready)
        case "statements":
            return statements.measure(ready, options.rows)
        case "postgres":
            return postgres.measure(ready, _cases(options))
        case "stored":
            sizes = stored.Sizes(options.calls, options.records, options.payees or PAYEES)
            return stored.measure(ready, _cases(options), sizes)
        case _:
            peer = Peer(options.peer, os.environ.get("BENCH_PEER_TOKEN", ""), options.peer_pid, options.peer_prefix)
            return comparison.measure(
                ready, _cases(options), peer if options.peer else None, times_settlement=options.only != "headline"
            )


def _cases(options: argparse.Namespace) -> list[Case]:
    is_left_out = {FASTMCP: options.no_fastmcp, PEER: not options.peer}
    is_left_out |= dict.fromkeys([NGINX, NGINX_WORKING], options.no_nginx)
    cases = [case for case in PARTS.get(options.only, CASES) if not is_left_out.get(case.contender)]
    return [case for case in cases if options.connections in (None, case.connections)]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench",
        description="Measures Lango beside nginx as a plain proxy, and a FastMCP proxy. docs/reference/performance.md "
        "has the method. Progress and pids go to standard error.",
        epilog="LANGO_BIN names the binary to measure; without it, a release build is made.",
    )
    add, positive, default = parser.add_argument, _from(1), "(default: %(default)s)"
    parts = [*PARTS, "soak", "peaks", "shapes", "batches", "statements"]
    add("--only", choices=parts, help="run one part; from pending on, they run only so")
    add("--seconds", type=positive, help=f"length of a run (default: {SECONDS}; more for soak and postgres)")
    add("--rounds", type=positive, help=f"runs of each case (default: {ROUNDS}; fewer for headline and postgres)")
    add("--connections", type=int, choices=(1, MANY, postgres.IN_FLIGHT), help="run at one number of connections")
    add("--no-nginx", action="store_true", help="leave out the plain proxy, as when profiling")
    add("--no-fastmcp", action="store_true", help="leave out the FastMCP proxy")
    add("--json", action="store_true", help="print JSON, with every run's figures")

    add = parser.add_argument_group("sizes").add_argument
    add("--calls", type=_from(2000), default=1_000_000, help=f"calls to store, or to soak with {default}")
    add("--records", type=positive, default=1_000_000, help=f"stored records to verify, export and replay {default}")
    add("--batch-rows", type=positive, default=10_000, help=f"rows of the batch to hold {default}")
    add("--payees", type=positive, help=f"payees to list (default: {PAYEES}; {PEAK_PAYEES} for peaks)")
    add("--rows", type=_from(100), default=100_000, help=f"rows of the statement to import {default}")
    add("--payment-every", type=positive, default=20, metavar="N", help=f"one soak call in N pays {default}")

    how = f"Start it first, with http://127.0.0.1:PORT/mcp/{PEER}/small as its upstream. BENCH_PEER_TOKEN is its token."
    add = parser.add_argument_group("another gateway", how).add_argument
    add("--peer", type=_url, metavar="URL", help="its MCP endpoint")
    add("--peer-pid", type=positive, metavar="PID", help="its process, to measure CPU and memory")
    add("--peer-prefix", default="", metavar="TEXT", help="what it puts before the names of tools")
    add("--upstream-port", type=positive, default=PEER_UPSTREAM_PORT, metavar="PORT", help=default)

    options = parser.parse_args()
    if not options.peer and (options.peer_pid or options.peer_prefix):
        parser.error("--peer-pid and --peer-prefix need --peer")
    if options.connections and not _cases(options):
        parser.error(f"this part has no case with {options.connections} connection(s)")
    if options.peer and options.only not in (None, "read", "pay"):
        parser.error(f"--only {options.only} measures no peer")
    return options


def _from(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return whole_number


def _url(text: str) -> str:
    parts = urlsplit(text)
    # Reading the port is what checks it.
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not an http or https URL")
    return text
