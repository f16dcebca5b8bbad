"""The tools that the upstream lists, and the manifests that describe them to Lango."""

from dataclasses import dataclass

from . import HERE

Json = dict[str, object]


@dataclass(frozen=True)
class Catalog:
    """So many upstreams, each with `status`, `pay` and enough reads to make up its number of tools."""

    name: str
    upstreams: int
    tools_each: int
    # One of the tools is `payout`, which is `pay` without a status tool, so that only a callback settles it.
    has_payout: bool = False
    # Two more tools take what `pay` does: inside objects, behind a generic tool; and as a list.
    has_shapes: bool = False

    def tools(self) -> list[Json]:
        payout = [PAY | {"name": "payout"}] if self.has_payout else []
        shapes = [NESTED_PAY, LISTED_PAY] if self.has_shapes else []
        return [STATUS, PAY, *payout, *shapes, *map(_report, self._report_names())]

    def manifest(self) -> str:
        reports = "".join(f'\n[tools.{name}]\neffect = "read"\n' for name in self._report_names())
        entries = (PAYOUT_ENTRY if self.has_payout else "") + (SHAPE_ENTRIES if self.has_shapes else "")
        return (HERE / "manifest.toml").read_text() + reports + entries

    def _report_names(self) -> list[str]:
        return [f"report_{number}" for number in range(self.tools_each - 2 - self.has_payout - 2 * self.has_shapes)]


SMALL = Catalog("small", upstreams=1, tools_each=2)
LARGE = Catalog("large", upstreams=10, tools_each=100)
WORKING = Catalog("working", upstreams=1, tools_each=3, has_payout=True)
SHAPES = Catalog("shapes", upstreams=1, tools_each=4, has_shapes=True)

PAYOUT_ENTRY = """
[tools.payout]
effect = "pay"
amount = { argument = "amount", unit = "major" }
currency_argument = "currency"
payee = { phone = "payee" }
personal = ["note"]
outcomes = ["pay"]
reference = "reference"
"""
SHAPE_ENTRIES = """
[tools.request.cases.pay]
when = { service = "payments", method = "create" }
effect = "pay"
amount = { argument = "request.money.amount", unit = "major", type = "string" }
currency_argument = "request.money.currency"
payee = { phone = "request.payee" }
personal = ["request.note"]
outcomes = ["pay"]
reference = "reference"

[tools.request.cases.list]
when = { service = "payments", method = "list" }
effect = "read"

[tools.pay_many]
effect = "pay"
amount = { argument = "transfers[].amount", unit = "major" }
currency_argument = "currency"
payee = { phone = "transfers[].payee" }
personal = ["transfers[].note"]
outcomes = ["pay"]
reference = "reference"
"""


def _tool(name: str, description: str, properties: Json, required: list[str], *, read_only: bool) -> Json:
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": required},
        "annotations": {"readOnlyHint": read_only},
    }


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


def _report(name: str) -> Json:
    properties: Json = {
        "account": _text("The account to report on."),
        "since": _text("The first day, as YYYY-MM-DD."),
        "status": {"type": "string", "enum": ["completed", "pending", "declined"]},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100, "description": "The most rows to return."},
    }
    description = f"Lists the transactions of one account that belong in {name}, newest first."
    return _tool(name, description, properties, ["account"], read_only=True)


STATUS = _tool(
    "status",
    "Says how a payment ended.",
    {"reference": _text("The reference that `pay` returned.")},
    ["reference"],
    read_only=True,
)
PAY = _tool(
    "pay",
    "Sends money to a mobile wallet.",
    {
        "payee": _text("A phone number."),
        "amount": _text("A decimal amount in major units."),
        "currency": _text("An ISO 4217 code."),
        "note": _text("Shown to the payee."),
    },
    ["payee", "amount", "currency"],
    read_only=False,
)
NESTED_PAY = _tool(
    "request",
    "Calls any method of the API.",
    {"service": _text("The service."), "method": _text("Its method."), "request": {"type": "object"}},
    ["service", "method"],
    read_only=False,
)
_TRANSFER = {
    "payee": _text("A phone number."),
    "amount": _text("In major units."),
    "note": _text("Shown to the payee."),
}
LISTED_PAY = _tool(
    "pay_many",
    "Sends money to several mobile wallets.",
    {
        "currency": _text("An ISO 4217 code."),
        "transfers": {"type": "array", "items": {"type": "object", "properties": _TRANSFER}},
    },
    ["currency", "transfers"],
    read_only=False,
)
