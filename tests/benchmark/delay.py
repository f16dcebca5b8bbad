"""A TCP proxy on loopback that adds a fixed time to each round trip, as a network would."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

from .processes import LOOPBACK

CHUNK_BYTES = 256 * 1024


@contextmanager
def delayed(port: int, round_trip_s: float) -> Iterator[int]:
    """Yields the port that leads to `port`."""

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((LOOPBACK, port)) as server:
                Thread(target=_forward, args=(self.request, server, 0), daemon=True).start()
                _forward(server, self.request, round_trip_s)

    with ThreadingTCPServer((LOOPBACK, 0), Handler) as proxy:
        proxy.daemon_threads = True
        Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


def _forward(source: socket.socket, sink: socket.socket, delay_s: float) -> None:
    """Reading goes on while earlier chunks wait, so the delays of pipelined messages overlap instead of adding up."""
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    chunks: SimpleQueue[tuple[float, bytes] | None] = SimpleQueue()

    def read() -> None:
        with suppress(OSError):
            while chunk := source.recv(CHUNK_BYTES):
                chunks.put((time.monotonic() + delay_s, chunk))
        chunks.put(None)

    Thread(target=read, daemon=True).start()
    with suppress(OSError):
        for due_at, chunk in iter(chunks.get, None):
            time.sleep(max(0, due_at - time.monotonic()))
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)
