"""A TCP relay that drops a connection instead of passing on some text from the server."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


def _copy(source: socket.socket, target: socket.socket, lost: list[bytes]) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            if lost and lost[0] in data:
                lost.clear()
                break
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@contextmanager
def dropping_once(url: str, text: str) -> Iterator[str]:
    """Yields the URL through the relay."""
    target, lost = urlsplit(url), [text.encode()]

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((target.hostname, target.port or 80)) as server:
                threading.Thread(target=_copy, args=(self.request, server, []), daemon=True).start()
                _copy(server, self.request, lost)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_address[1]}{target.path}"
        finally:
            relay.shutdown()
