"""Describes the machine, and refuses one on which the figures would mislead."""

import os
import platform
import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from . import BenchError
from .processes import output

SYNC_SAMPLES = 50


@dataclass(frozen=True)
class Machine:
    cpu_model: str
    gateway_core: int
    load_core: int
    filesystem: str
    disk_sync_ms: float


def describe(folder: Path) -> Machine:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchError("two cores are needed: one for the gateway, one for the load and the upstream")
    filesystem = output(["df", "--output=fstype", folder]).split()[-1]
    if filesystem in ("tmpfs", "ramfs"):
        raise BenchError(f"{folder} is on {filesystem}, where a sync costs nothing; put target/ on a disk")
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        cpu_model=model[1] if model else platform.machine(),
        gateway_core=cores[-1],
        load_core=cores[0],
        filesystem=filesystem,
        disk_sync_ms=_disk_sync_ms(folder),
    )


def _disk_sync_ms(folder: Path) -> float:
    """The median time to append one page and sync it. A lone payment waits for two syncs."""
    samples = []
    with (folder / "sync-probe").open("wb", buffering=0) as probe:
        for _ in range(SYNC_SAMPLES):
            start = time.perf_counter()
            probe.write(bytes(4096))
            os.fsync(probe.fileno())
            samples.append((time.perf_counter() - start) * 1000)
    return statistics.median(samples)
