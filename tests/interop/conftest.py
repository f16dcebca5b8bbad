"""The fake provider and the gateway that most tests share."""

from collections.abc import Iterator

import pytest

from .harness import loopback, mpesa
from .harness.agent import BareAgent
from .harness.gateway import Gateway, over_stdio
from .harness.provider import Provider


@pytest.fixture(scope="session")
def provider(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Provider]:
    with loopback.running(Provider(tmp_path_factory.mktemp("provider"))) as running:
        yield running


@pytest.fixture(autouse=True)
def _fresh_provider(provider: Provider) -> Iterator[None]:
    provider.reset()
    yield
    assert provider.refused == [], "the server asked for a host or a path that the fake does not know"


@pytest.fixture(scope="session")
def gateway(provider: Provider, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    with over_stdio(tmp_path_factory.mktemp("gateway"), mpesa.PROGRAM, mpesa.variables(provider)) as running:
        yield running


@pytest.fixture
def agent(gateway: Gateway) -> BareAgent:
    return BareAgent(gateway)
