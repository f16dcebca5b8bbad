"""Fixtures that stop whatever a test has started."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from .chart import ROOT, Release, run, succeeded
from .pod import Pod

StartPod = Callable[[Release, dict[str, str]], Pod]


@pytest.fixture
def start_pod(tmp_path: Path) -> Iterator[StartPod]:
    with ExitStack() as stack:

        def start(release: Release, secrets: dict[str, str]) -> Pod:
            pod = Pod(Path(tempfile.mkdtemp(dir=tmp_path)), release, secrets)
            stack.callback(pod.stop)
            pod.start()
            return pod

        yield start


@pytest.fixture
def database_url() -> Iterator[str]:
    # Not under pytest's folder, which the server's user cannot enter.
    folder = tempfile.mkdtemp()
    try:
        yield succeeded(run(ROOT / "tests/postgres", "start", folder)).split()[-1] + "/postgres"
    finally:
        run(ROOT / "tests/postgres", "stop", folder)
        shutil.rmtree(folder)
