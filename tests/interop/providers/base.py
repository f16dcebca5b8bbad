"""What the fake providers share: their books, their faults, and a gateway in front of the real server."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar

from ..harness.agent import Agent
from ..harness.answers import Json
from ..harness.gateway import BUDGET, Gateway, running_gateway, stdio_endpoint
from ..harness.loopback import Loopback, Request, Response

ROOT = Path(__file__).parents[3]
NODE_MODULES = Path(__file__).parents[1] / "servers/node_modules"
TOKEN = "marker-provider-token"
# In dollars or shillings.
BUDGET_MAJOR = 500

SETTINGS = """\
profile = "{profile}"

[upstreams.{name}]
manifest = "{manifest}"
prefix = ""
{endpoint}

[[budgets]]
name = "{budget}"
per = "agent"
window = "month"
counts = ["pay", "collect"]
limit = "{limit}"
"""


class Fault(Enum):
    """How the answer to a payment is lost, after the money has moved."""

    DROP = auto()
    HTTP_500 = auto()
    NOT_JSON = auto()
    EMPTY = auto()


class RefusalError(Exception):
    """The provider's documented answer to a request that it does not carry out."""

    def __init__(self, status: int, body: Json) -> None:
        self.response = Response(status, body)


@dataclass(frozen=True)
class Payment:
    """A call that would pay someone whom no other test pays."""

    tool: str
    arguments: Json
    # As Lango shows it, and as the provider's books name it.
    payee: str
    account: str


class Provider(Loopback, ABC):
    name: ClassVar[str]
    profile: ClassVar[str] = "en-US"
    currency: ClassVar[str] = "USD"
    # The body of its HTTP 500.
    server_error: ClassVar[Json]
    # More of lango.toml.
    tables: ClassVar[str] = ""

    fault: Fault | None
    declines: bool
    # Everything that arrived, and each movement of money as its account and minor units.
    requests: list[Request]
    moved: list[tuple[str, int]]

    def reset(self) -> None:
        super().reset()
        self.fault, self.declines = None, False
        self.requests, self.moved = [], []

    @abstractmethod
    def server(self, folder: Path) -> tuple[list[str | Path], dict[str, str]]:
        """The command and variables of the real server, with this fake as its only way out."""

    @abstractmethod
    def route(self, request: Request) -> Response: ...

    @abstractmethod
    def payment(self, agent: Agent, amount_minor: int) -> Payment:
        """Takes whatever steps come before a payment."""

    @abstractmethod
    def finish(self, gateway: Gateway, reference: str, *, is_paid: bool) -> None:
        """Ends a pending payment."""

    def respond(self, request: Request) -> Response | None:
        self.requests.append(request)
        moved_before = len(self.moved)
        try:
            response = self.route(request)
        except RefusalError as refusal:
            return refusal.response
        match self.fault if len(self.moved) > moved_before else None:
            case Fault.DROP:
                return None
            case Fault.HTTP_500:
                return Response(500, self.server_error)
            case Fault.NOT_JSON:
                return Response(200, b"<h1>Under maintenance</h1>")
            case Fault.EMPTY:
                return Response(200, {})
            case None:
                return response

    def money(self, minor: int) -> str:
        return f"{minor // 100:,}{f'.{minor % 100:02}' if minor % 100 else ''} {self.currency}"

    @contextmanager
    def behind_gateway(self, folder: Path) -> Iterator[Gateway]:
        endpoint, variables = stdio_endpoint(*self.server(folder))
        settings = SETTINGS.format(
            profile=self.profile,
            name=self.name,
            manifest=self.name,
            endpoint=endpoint,
            budget=BUDGET,
            limit=f"{BUDGET_MAJOR} {self.currency}",
        )
        with running_gateway(folder, f"{settings}\n{self.tables}", variables) as gateway:
            yield gateway


def new_id(length: int) -> str:
    return secrets.token_hex(length).upper()[:length]


def keyed(**arguments: object) -> Json:
    return {**arguments, "idempotency_key": f"invoice-{new_id(12)}"}


def is_authorized(request: Request) -> bool:
    return request.headers["Authorization"] == f"Bearer {TOKEN}"
