"""The HTTP side of every fake provider.

Most payment servers have their provider's host built in, so this is a proxy that answers CONNECT, ends the TLS itself
under a throwaway CA, and never opens a connection of its own. A server that takes a base URL can call it directly.
"""

import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qsl, urlsplit

import trustme

from .answers import Json


@dataclass(frozen=True)
class Request:
    method: str
    # Without the query.
    path: str
    headers: Message
    body: Json


@dataclass(frozen=True)
class Response:
    status: int
    # Bytes are sent as HTML.
    body: Json | bytes


class UnknownPathError(Exception):
    pass


class Loopback(ThreadingHTTPServer):
    # Hosts and paths that this fake does not know.
    refused: list[str]

    def __init__(self, folder: Path, *hosts: str) -> None:
        super().__init__(("127.0.0.1", 0), _Proxy)
        self.hosts = hosts
        authority = trustme.CA()
        self.ca_file = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("localhost", *hosts).configure_cert(self.tls)
        self.reset()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def reset(self) -> None:
        self.refused = []

    def respond(self, request: Request) -> Response | None:
        """None drops the connection."""
        raise UnknownPathError


Fake = TypeVar("Fake", bound=Loopback)


@contextmanager
def running(fake: Fake) -> Iterator[Fake]:
    with fake:
        threading.Thread(target=fake.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield fake
        finally:
            fake.shutdown()


class _Api(BaseHTTPRequestHandler):
    server: Loopback
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def refuse(self) -> None:
        self.server.refused.append(self.path)
        self.send_error(403)

    def serve(self) -> None:
        if not self.path.startswith("/"):
            return self.refuse()
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_json = text and self.headers.get_content_type() == "application/json"
        body = json.loads(text) if is_json else dict(parse_qsl(text))
        try:
            response = self.server.respond(Request(self.command, urlsplit(self.path).path, self.headers, body))
        except UnknownPathError:
            return self.refuse()
        if response:
            self.send(response)

    def send(self, response: Response) -> None:
        if isinstance(response.body, bytes):
            content_type, body = "text/html", response.body
        else:
            content_type, body = "application/json", json.dumps(response.body).encode()
        self.send_response(response.status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve


class _Proxy(_Api):
    def do_CONNECT(self) -> None:
        if self.path.removesuffix(":443") not in self.server.hosts:
            return self.refuse()
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            _Api(tunnel, self.client_address, self.server)
