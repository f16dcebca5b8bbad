"""Finds the programs under test, and starts, awaits and ends them."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# Only ends a test that would otherwise hang, so it is generous.
PATIENCE_S = 60.0
# The pause between probes that each start a process.
UNHURRIED_S = 0.25


def _given_path(name: str) -> Path:
    if name not in os.environ:
        raise RuntimeError(f"{name} is not set; run these tests with `tests/run interop`")
    return Path(os.environ[name])


LANGO = _given_path("LANGO_BIN")
TOOLS = _given_path("LANGO_TEST_TOOLS")


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """Inherits only PATH, so that a developer's own proxies and credentials reach no test."""
    return {"PATH": os.environ["PATH"], **extra}


def wait_for(what: str, probe: Callable[[], T | None], pause_s: float = 0.02) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause_s)
    return found


def stop(process: subprocess.Popen[bytes]) -> int:
    """Sends SIGTERM and returns the exit status."""
    process.terminate()
    try:
        return process.wait(PATIENCE_S)
    finally:
        process.kill()


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    log: Path

    def announced(self, pattern: str) -> str:
        """Waits for a line of the log, and returns the pattern's group."""

        def probe() -> re.Match[str] | None:
            if self.process.poll() is not None:
                raise RuntimeError(f"{self.process.args!r} ended early:\n{self.log.read_text()}")
            return re.search(pattern, self.log.read_text(errors="replace"))

        return wait_for(f"{pattern!r} in {self.log}", probe)[1]


@contextmanager
def serving(command: Sequence[str | Path], variables: Mapping[str, str], log: Path) -> Iterator[Server]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env=environment(variables), cwd=log.parent, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield Server(process, log)
    finally:
        stop(process)
