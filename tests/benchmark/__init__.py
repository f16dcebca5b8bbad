"""The harness behind `tests/bench`."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


class BenchError(Exception):
    """The benchmark cannot give honest figures; the message says why."""


def say(progress: str) -> None:
    """Standard output is kept for the figures."""
    print(progress, file=sys.stderr)
