"""Leaves a gateway with payments that never end, and checks that it keeps asking about them."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from . import BenchError
from .client import connect
from .lango import Lango
from .nginx import counts
from .processes import Server

SIZE = 10_000
CONNECTIONS = 16
POLLED_WITHIN_S = 30


def build(gateway: Lango, upstream: Server) -> None:
    """Returns once the polling has begun."""
    shares = [range(first, SIZE, CONNECTIONS) for first in range(CONNECTIONS)]
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(lambda numbers: _pay(gateway, numbers), shares))
    deadline = time.monotonic() + POLLED_WITHIN_S
    while not counts(upstream, gateway.server.name).polls:
        if time.monotonic() > deadline:
            raise BenchError(f"{gateway.server.name} polled no pending payment in {POLLED_WITHIN_S} s")
        time.sleep(0.1)


@contextmanager
def counting_polls(gateway: Server, upstream: Server, polls_per_s: list[float]) -> Iterator[None]:
    """Appends the rate during the block. A gateway that stopped polling under load would look fast for nothing."""
    before, began = counts(upstream, gateway.name).polls, time.monotonic()
    yield
    polls = counts(upstream, gateway.name).polls - before
    if not polls:
        raise BenchError(f"{gateway.name} polled no pending payment during a run")
    polls_per_s.append(polls / (time.monotonic() - began))


def _pay(gateway: Lango, numbers: range) -> None:
    with connect(gateway.server.mcp_url) as client:
        for number in numbers:
            # load.lua uses other payees and keys, so none of its calls repeats one of these.
            payee, key = f"+2547130{number:05}", f"backlog-{number:012}"
            client.pay(gateway.agent_token, payee, 10, key, note="stay pending", expect='"state":"pending"')
