"""Single requests, for all that is not load: seeding, handshakes, signing in and pages."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from urllib.parse import urlsplit

from . import BenchError
from .catalog import Json

PROTOCOL = "2025-11-25"
ANSWER_WITHIN_S = 30


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage
    text: str

    def json(self) -> Json:
        if not HTTPStatus.OK <= self.status < HTTPStatus.MULTIPLE_CHOICES:
            raise BenchError(f"a request was refused: {self}")
        document: Json = json.loads(self.text)
        return document

    def __str__(self) -> str:
        return f"HTTP {self.status} {self.text[:1000]!r}"


@dataclass(frozen=True)
class Client:
    url: str
    connection: HTTPConnection

    def send(self, method: str, path: str, headers: Mapping[str, str], body: str | None = None) -> Reply:
        try:
            self.connection.request(method, path, body and body.encode(), headers)
            response = self.connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode(errors="replace"))
        except (OSError, HTTPException) as error:
            raise BenchError(f"{self.url} did not answer a {method}: {error}") from error

    def api(self, token: str, path: str, body: Json) -> Json:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        return self.send("POST", path, headers, json.dumps(body)).json()

    def mcp(self, token: str, method: str, params: Json, session: str | None = None) -> Reply:
        message: Json = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = 0
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": PROTOCOL,
            "Authorization": token and f"Bearer {token}",
            "Mcp-Session-Id": session or "",
        }
        path = urlsplit(self.url)._replace(scheme="", netloc="").geturl()
        return self.send("POST", path, {name: value for name, value in headers.items() if value}, json.dumps(message))

    def pay(self, token: str, payee: str, amount: int, key: str, *, note: str, expect: str) -> None:
        arguments = {"payee": payee, "amount": str(amount), "currency": "KES", "note": note, "idempotency_key": key}
        reply = self.mcp(token, "tools/call", {"name": "pay", "arguments": arguments})
        if expect not in reply.text:
            raise BenchError(f"the answer to the payment {key} lacks {expect}: {reply}")


@contextmanager
def connect(url: str) -> Iterator[Client]:
    parts = urlsplit(url)
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    with closing(kind(parts.netloc, timeout=ANSWER_WITHIN_S)) as connection:
        yield Client(url, connection)
