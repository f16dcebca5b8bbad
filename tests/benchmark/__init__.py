"""The harness behind `tests/bench`."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


class BenchError(Exception):
    """The benchmark cannot give honest figures; the message says why."""
