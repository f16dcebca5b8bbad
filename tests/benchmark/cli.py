"""The command line of `tests/bench`."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from . import ROOT, BenchError, method, programs, report
from .load import Case
from .method import CASES, LANGO, LANGO_CATALOG, MANY, NGINX, PENDING_CASES

WORKLOADS = {
    "read": [case for case in CASES if case.workload == "read" and case.contender != LANGO_CATALOG],
    "pay": [case for case in CASES if case.workload == "pay"],
    "catalog": [case for case in CASES if case.contender == LANGO_CATALOG or case == Case(LANGO, "read", MANY)],
    "pending": PENDING_CASES,
}


def main() -> int:
    options = _parser().parse_args()
    cases = [
        case
        for case in (WORKLOADS[options.only] if options.only else CASES)
        if options.connections in (None, case.connections) and not (options.no_nginx and case.contender == NGINX)
    ]
    # Unwinding, as on Ctrl-C, is what stops the servers and removes their folder.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        found = programs.prepare()
        (ROOT / "target").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "target") as folder:
            results = method.measure(cases, options.seconds, options.rounds, found, Path(folder))
    except BenchError as error:
        print(f"BENCHMARK FAILED: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    print(report.as_json(results) if options.json else report.as_table(results))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tests/bench",
        description="Measures Lango beside nginx as a plain proxy. Progress and pids go to standard error.",
        epilog="LANGO_BIN names the binary to measure; without it, a release build is made.",
    )
    # Many short runs, because a shared machine's speed drifts within seconds.
    parser.add_argument("--seconds", type=_positive, default=1, help="length of a run (default: %(default)s)")
    parser.add_argument("--rounds", type=_positive, default=21, help="runs of each case (default: %(default)s)")
    parser.add_argument("--only", choices=WORKLOADS, help="run one workload; pending runs only when named")
    parser.add_argument("--connections", type=int, choices=(1, MANY), help="run at one number of connections")
    parser.add_argument("--no-nginx", action="store_true", help="leave out the plain proxy, as when profiling")
    parser.add_argument("--json", action="store_true", help="print JSON, with every run's figures")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)
