"""Starts processes on a chosen core, reads what they use, and stops them."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from . import BenchError

LOOPBACK = "127.0.0.1"
READY_WITHIN_S = 120
STOP_WITHIN_S = 10
# Places in /proc/PID/stat, once the name is taken out.
PARENT, CPU_TICKS = 2, slice(12, 16)


@dataclass(frozen=True)
class Process:
    """A process, counted together with its workers."""

    pid: int

    def cpu_s(self) -> float:
        """User plus system time, that of threads and workers which have ended included."""
        return sum(int(ticks) for stat in self._family() for ticks in stat[CPU_TICKS]) / os.sysconf("SC_CLK_TCK")

    def resident_mb(self) -> float:
        return sum(_memory_mb(int(stat[0]), "VmRSS") for stat in self._family())

    def binary_mb(self) -> float:
        """The part of the resident memory that is unchanged pages of the executable, which the system can drop."""
        return sum(_binary_mb(int(stat[0])) for stat in self._family())

    def peak_resident_mb(self) -> float:
        return sum(_memory_mb(int(stat[0]), "VmHWM") for stat in self._family())

    def _family(self) -> list[list[str]]:
        stats = []
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                stats.append([path.name, *(path / "stat").read_text(errors="replace").rpartition(")")[2].split()])
        family = [stat for stat in stats if int(stat[0]) == self.pid]
        if not family:
            raise BenchError(f"there is no process {self.pid}")
        # The list grows as it is walked.
        for member in family:
            family.extend(stat for stat in stats if stat[PARENT] == member[0])
        return family


def _memory_mb(pid: int, field: str) -> float:
    """Zero for a worker that has just ended."""
    with suppress(OSError):
        if found := re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
            return int(found[1]) * 1024 / 1e6
    return 0


def _binary_mb(pid: int) -> float:
    """RssFile would also count libraries, and a database that is mapped into memory."""
    kibibytes, is_binary = 0, False
    with suppress(OSError):
        executable = os.readlink(f"/proc/{pid}/exe")
        for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
            name, value, *_ = [*line.split(), ""]
            if not name.endswith(":"):
                is_binary = line.endswith(f" {executable}")
            elif is_binary and name == "Rss:":
                kibibytes += int(value)
            elif is_binary and name == "Anonymous:":
                kibibytes -= int(value)
    return kibibytes * 1024 / 1e6


@dataclass(frozen=True)
class Server(Process):
    name: str
    port: int

    @property
    def mcp_url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/mcp"

    def get(self, path: str, token: str | None = None) -> bytes:
        connection = HTTPConnection(LOOPBACK, self.port, timeout=30)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
            response = connection.getresponse()
            body = response.read()
        except (OSError, HTTPException) as error:
            raise BenchError(f"{self.name} did not answer GET {path}: {error}") from error
        finally:
            connection.close()
        if response.status != HTTPStatus.OK:
            raise BenchError(f"{self.name} answered GET {path} with {response.status}: {body[:500]!r}")
        return body

    @contextmanager
    def paused(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def pinned(core: int, command: Sequence[str | Path]) -> list[str | Path]:
    return ["taskset", "--cpu-list", str(core), *command]


def output(command: Sequence[str | Path], env: Mapping[str, str] | None = None, timeout_s: float = 60) -> str:
    shown = " ".join(map(str, command))
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout_s, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(f"`{shown}` failed: {error}") from error
    if done.returncode != 0:
        raise BenchError(f"`{shown}` ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


@contextmanager
def serving(name: str, command: Sequence[str | Path], port: int, folder: Path) -> Iterator[Server]:
    """Runs a server for the length of the block, which begins once it answers `/readyz`."""
    log = folder / "server.log"
    with log.open("wb") as sink:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
    try:
        server = Server(process.pid, name, port)
        deadline = time.monotonic() + READY_WITHIN_S
        while not _is_ready(server):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{name} did not become ready")
            time.sleep(0.05)
        yield server
    except BenchError as error:
        if tail := log.read_text(errors="replace").splitlines()[-10:]:
            error.add_note("\n  ".join([f"The log of {name} ends:", *tail]))
        raise
    finally:
        _stop(process)


def _is_ready(server: Server) -> bool:
    try:
        server.get("/readyz")
    except BenchError:
        return False
    return True


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.terminate()
        process.wait(STOP_WITHIN_S)
    except subprocess.TimeoutExpired:
        pass
    finally:
        # Reached on a second Ctrl-C too; it does nothing to a process that has ended.
        process.kill()
        process.wait()
