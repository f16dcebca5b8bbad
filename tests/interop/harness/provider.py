"""A fake Daraja and Africa's Talking on loopback.

mpesa-mcp has its hosts built in but honours HTTPS_PROXY, so this is a proxy that answers CONNECT, ends the TLS itself
under a throwaway CA, and never opens a connection of its own.
"""

import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import trustme

from .answers import SIDE_EFFECTS, Json

HOSTS = ("api.safaricom.co.ke", "api.africastalking.com")
ACCESS_TOKEN = "marker-access-token"
ORGANIZATION = "Duka Letu"


class Behaviour(Enum):
    ACCEPT = auto()
    DECLINE = auto()
    HTTP_400 = auto()
    HTTP_503 = auto()
    DROP = auto()
    NOT_JSON = auto()


@dataclass(frozen=True)
class Request:
    path: str
    body: Json


class Provider(ThreadingHTTPServer):
    # How side effects are answered: in one of the usual ways, or with exactly this document.
    script: Behaviour | Json
    grants_tokens: bool
    # Every side-effect request that arrived, whatever it was answered.
    executed: list[Request]
    lookups: list[str]
    # The result code of each STK prompt that has ended, and the prompts that were asked about, by their ids.
    prompt_results: dict[str, str]
    prompt_queries: list[str]
    # Hosts and paths that this fake does not know.
    refused: list[str]

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Tunnel)
        authority = trustme.CA()
        self.ca_file = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(*HOSTS).configure_cert(self.tls)
        self.reset()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def reset(self) -> None:
        self.script, self.grants_tokens = Behaviour.ACCEPT, True
        self.executed, self.lookups, self.refused = [], [], []
        self.prompt_results, self.prompt_queries = {}, []


@contextmanager
def running_provider(folder: Path) -> Iterator[Provider]:
    with Provider(folder) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Provider
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def refuse(self) -> None:
        self.server.refused.append(self.path)
        self.send_error(403)


class _Tunnel(_Handler):
    def do_CONNECT(self) -> None:
        if self.path.removesuffix(":443") not in HOSTS:
            return self.refuse()
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            _Api(tunnel, self.client_address, self.server)

    do_GET = do_POST = _Handler.refuse


class _Api(_Handler):
    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        if path == "/oauth/v1/generate" and self.server.grants_tokens:
            # A token that is already stale keeps the server from carrying one between tests.
            self.answer(200, {"access_token": ACCESS_TOKEN, "expires_in": "0"})
        elif path == "/oauth/v1/generate":
            self.answer(503, {"errorMessage": "Service unavailable"})
        elif path.startswith("/v1/info/details/"):
            self.server.lookups.append(path)
            self.answer(200, {"OrganizationName": ORGANIZATION})
        else:
            self.refuse()

    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        body = json.loads(text) if self.headers.get_content_type() == "application/json" else dict(parse_qsl(text))
        if self.path in SIDE_EFFECTS:
            self.server.executed.append(Request(self.path, body))
            self.follow_script(body)
        elif self.path == "/mpesa/stkpushquery/v1/query":
            self.report_prompt(body["CheckoutRequestID"])
        else:
            self.refuse()

    def report_prompt(self, reference: str) -> None:
        code = self.server.prompt_results.get(reference)
        self.server.prompt_queries.append(reference)
        if code is None:
            self.answer(500, {"errorCode": "500.001.1001", "errorMessage": "The transaction is being processed"})
        else:
            self.answer(200, {"ResponseCode": "0", "CheckoutRequestID": reference, "ResultCode": code})

    def follow_script(self, body: Json) -> None:
        # Errors quote the caller's key, as a careless provider might.
        error = {"errorMessage": f"Cannot serve {self.headers.get('apiKey', 'this request')}"}
        match self.server.script:
            case Behaviour.ACCEPT | Behaviour.DECLINE as behaviour:
                self.answer(200, SIDE_EFFECTS[self.path](body, behaviour is Behaviour.ACCEPT))
            case Behaviour.HTTP_400:
                self.answer(400, error)
            case Behaviour.HTTP_503:
                self.answer(503, error)
            case Behaviour.DROP:
                self.close_connection = True
            case Behaviour.NOT_JSON:
                self.send(200, "text/html", b"<h1>Under maintenance</h1>")
            case document:
                self.answer(200, document)

    def answer(self, status: int, document: Json) -> None:
        self.send(status, "application/json", json.dumps(document).encode())

    def send(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
