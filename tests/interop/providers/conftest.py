"""Each real server, started once, between a gateway and its fake provider."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from ..harness import loopback
from ..harness.gateway import Gateway
from .base import Provider

Started = tuple[Provider, Gateway]


@pytest.fixture(scope="package")
def start(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[[Callable[[Path], Provider]], Started]]:
    started: dict[object, Started] = {}
    with ExitStack() as stack:

        def once(kind: Callable[[Path], Provider]) -> Started:
            if kind not in started:
                folder = tmp_path_factory.mktemp("provider")
                provider = stack.enter_context(loopback.running(kind(folder)))
                started[kind] = provider, stack.enter_context(provider.behind_gateway(folder))
            return started[kind]

        yield once


@pytest.fixture
def started(start: Callable[[object], Started], kind: object) -> Started:
    """A test module says which provider it wants in its `kind` fixture."""
    return start(kind)


@pytest.fixture
def provider(started: Started) -> Provider:
    return started[0]


@pytest.fixture
def gateway(started: Started) -> Gateway:
    return started[1]
