"""Adds a bearer token to each request and changes nothing else: the suite has no option for headers."""

import re
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def adding_token(target: tuple[str, int], token: str) -> Iterator[int]:
    """Yields the port to use in place of the target's."""

    class Connection(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(target) as gateway, suppress(OSError):
                threading.Thread(target=self.copy_replies, args=(gateway,), daemon=True).start()
                while head := b"".join(iter(self.header_line, b"")):
                    length = re.search(rb"(?im)^content-length: *(\d+)", head)
                    body = self.rfile.read(int(length[1])) if length else b""
                    gateway.sendall(head + f"Authorization: Bearer {token}\r\n\r\n".encode() + body)
                gateway.shutdown(socket.SHUT_RDWR)

        def header_line(self) -> bytes:
            line = self.rfile.readline()
            return b"" if line == b"\r\n" else line

        def copy_replies(self, gateway: socket.socket) -> None:
            with suppress(OSError):
                while data := gateway.recv(65536):
                    self.connection.sendall(data)
                self.connection.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
