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
    # Where cores are too few, these are the load's and the gateway's.
    database_core: int
    second_node_core: int
    cores: int
    filesystem: str
    disk_sync_ms: float


def describe(folder: Path) -> Machine:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchError("two cores are needed: one for the gateway, one for the load and the upstream")
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        cpu_model=model[1] if model else platform.machine(),
        gateway_core=cores[-1],
        load_core=cores[0],
        database_core=cores[1] if len(cores) > 2 else cores[0],
        second_node_core=cores[-2] if len(cores) > 3 else cores[-1],
        cores=len(cores),
        filesystem=disk_filesystem(folder),
        disk_sync_ms=_disk_sync_ms(folder),
    )


def disk_filesystem(folder: Path) -> str:
    filesystem = output(["df", "--output=fstype", folder]).split()[-1]
    if filesystem in ("tmpfs", "ramfs"):
        raise BenchError(f"{folder} is on {filesystem}, where a sync costs nothing; it must be on a disk")
    return filesystem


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
