"""Leaves a gateway with payments that never end, and checks that it keeps asking about them."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

from . import BenchError
from .lango import Lango
from .load import REPLY_WITHIN_S
from .nginx import polls_answered
from .processes import LOOPBACK, Server

SIZE = 10_000
CONNECTIONS = 16
POLLED_WITHIN_S = 30


def build(gateway: Lango, upstream: Server) -> None:
    """Returns once the polling has begun."""
    shares = [range(first, SIZE, CONNECTIONS) for first in range(CONNECTIONS)]
    try:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(lambda numbers: _pay(gateway, numbers), shares))
    except (OSError, HTTPException) as error:
        raise BenchError(f"{gateway.server.name} did not answer a payment: {error}") from error
    deadline = time.monotonic() + POLLED_WITHIN_S
    while not polls_answered(upstream, gateway.server.name):
        if time.monotonic() > deadline:
            raise BenchError(f"{gateway.server.name} polled no pending payment in {POLLED_WITHIN_S} s")
        time.sleep(0.1)


@contextmanager
def counting_polls(gateway: Server, upstream: Server, polls_per_s: list[float]) -> Iterator[None]:
    """Appends the rate during the block. A gateway that stopped polling under load would look fast for nothing."""
    before, began = polls_answered(upstream, gateway.name), time.monotonic()
    yield
    polls = polls_answered(upstream, gateway.name) - before
    if not polls:
        raise BenchError(f"{gateway.name} polled no pending payment during a run")
    polls_per_s.append(polls / (time.monotonic() - began))


def _pay(gateway: Lango, numbers: range) -> None:
    headers = {
        "Authorization": f"Bearer {gateway.agent_token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2025-11-25",
    }
    with closing(HTTPConnection(LOOPBACK, gateway.server.port, timeout=REPLY_WITHIN_S)) as connection:
        for number in numbers:
            connection.request("POST", "/mcp", _request(number), headers)
            reply = connection.getresponse().read()
            if b'"state":"pending"' not in reply:
                raise BenchError(f"{gateway.server.name} did not leave a payment pending: {reply[:1000]!r}")


def _request(number: int) -> bytes:
    # load.lua uses other payees and keys, so none of its calls repeats one of these.
    arguments = {
        "payee": f"+2547130{number:05}",
        "amount": "10",
        "currency": "KES",
        "note": "stay pending",
        "idempotency_key": f"backlog-{number:012}",
    }
    params = {"name": "pay", "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}).encode()
