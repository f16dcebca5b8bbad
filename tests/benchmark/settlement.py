"""Settles the working load's pending payments between timed runs, and measures how fast that goes.

A payment's cost is measured up to its reply. Lango asks a status tool five seconds later, which would fall into some
other run. So the gateway is stopped with SIGSTOP as a run of payments ends, and before its next run it is continued
and settles everything. Callbacks are held back until then too.
"""

import asyncio
import hmac
import json
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from . import BenchError, nginx
from .lango import Lango
from .load import MANY
from .processes import LOOPBACK

SECRET = "the secret that the provider of the benchmark signs with"
CALLBACK_ROUTE = f'[callbacks.provider]\nformat = "paystack"\nupstream = "bank0"\nsecret = "{SECRET}"\n'
FIRST_STATUS_CHECK_S = 5
STALLED_AFTER_S = 30
LOOK_EVERY_S = 0.05


@dataclass(frozen=True)
class Settled:
    payments: int
    seconds: float
    cpu_s: float


class Settler:
    def __init__(self, gateway: Lango) -> None:
        self.gateway, self.server = gateway, gateway.server
        self.upstream = gateway.installation.rig.upstream
        self.pause = gateway.installation.rig.keep(ExitStack())
        self.all_due_at = 0.0
        self.settled_by_status = 0

    def defer(self) -> None:
        """Stops the gateway until `settle`."""
        self.pause.enter_context(self.server.paused())
        self.all_due_at = time.monotonic() + FIRST_STATUS_CHECK_S

    def resume(self) -> None:
        """Continues the gateway once every status check is due, so that `settle` times work and not waiting."""
        time.sleep(max(0, self.all_due_at - time.monotonic()))
        self.pause.close()

    def settle(self) -> dict[str, Settled]:
        """Returns when no payment is open, with what each way of settling took."""
        return {"status": self._by_status(), "callback": self._by_callback()}

    def _by_status(self) -> Settled:
        began, cpu_before_s = time.monotonic(), self.server.cpu_s()
        for open_payments in self._watch():
            counts = nginx.counts(self.upstream, self.server.name)
            if open_payments == counts.callbacks_owed:
                break
        payments, self.settled_by_status = counts.polls - self.settled_by_status, counts.polls
        return Settled(payments, time.monotonic() - began, self.server.cpu_s() - cpu_before_s)

    def _by_callback(self) -> Settled:
        began, cpu_before_s, payments = time.monotonic(), self.server.cpu_s(), 0
        for open_payments in self._watch():
            if not open_payments:
                break
            owed = nginx.take_callbacks(self.upstream, self.server.name)
            payments += len(owed)
            if owed:
                asyncio.run(_post_all(self.server.port, owed))
        return Settled(payments, time.monotonic() - began, self.server.cpu_s() - cpu_before_s)

    def _watch(self) -> Iterator[int]:
        """Yields the number of open payments again and again, and fails if that number stops changing."""
        last, changed_at = -1, 0.0
        while True:
            by_state = self.gateway.metric("lango_open_calls")
            if not by_state:
                raise BenchError(f"{self.server.name} does not report lango_open_calls")
            if (count := sum(by_state.values())) != last:
                last, changed_at = count, time.monotonic()
            elif time.monotonic() - changed_at > STALLED_AFTER_S:
                raise BenchError(f"{self.server.name} settled nothing for {STALLED_AFTER_S} s; open are {by_state}")
            yield count
            time.sleep(LOOK_EVERY_S)


async def _post_all(port: int, owed: dict[str, int]) -> None:
    """wrk cannot send a fixed set of requests, and http.client is slower than the gateway."""
    requests = (_request(port, reference, amount) for reference, amount in owed.items())

    async def post_some() -> None:
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        try:
            for request in requests:
                writer.write(request)
                async with asyncio.timeout(STALLED_AFTER_S):
                    head = await reader.readuntil(b"\r\n\r\n")
                    length = re.search(rb"(?i)content-length: (\d+)", head)
                    if not head.startswith(b"HTTP/1.1 200") or not length:
                        raise BenchError(f"a callback was answered with {head!r}")
                    await reader.readexactly(int(length[1]))
        finally:
            writer.close()

    try:
        await asyncio.gather(*(post_some() for _ in range(MANY)))
    except (OSError, EOFError) as error:
        raise BenchError(f"a callback was not answered: {error!r}") from error


def _request(port: int, reference: str, amount: int) -> bytes:
    data = {"transfer_code": reference, "amount": amount * 100, "currency": "KES"}
    body = json.dumps({"event": "transfer.success", "data": data})
    signature = hmac.digest(SECRET.encode(), body.encode(), "sha512").hex()
    return (
        f"POST /callbacks/provider HTTP/1.1\r\nHost: {LOOPBACK}:{port}\r\nContent-Type: application/json\r\n"
        f"X-Paystack-Signature: {signature}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
