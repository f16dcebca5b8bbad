"""Signs in, and times the console's pages and the API's lists, with each filter and search."""

import json
import secrets
import statistics
import time
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from http import HTTPStatus
from http.cookies import SimpleCookie
from urllib.parse import urlencode, urlsplit

from .. import BenchError, say
from ..client import Client, connect
from ..lango import AGENT, Lango
from ..report import Report, table
from .copies import Particulars
from .originals import AGENTS

WITHIN_MS = 100
REPEATS = 5
PERSON = "bench-person"
STORED_STATES = ["succeeded", "failed", "denied", "held", "pending", "unknown"]
ABSENT_STATES = ["expired", "cancelled", "queued", "dispatched", "reversed"]


@dataclass(frozen=True)
class Visit:
    group: str
    path: str
    # What the reply must hold. An error or an empty list would look fast for nothing.
    expect: str


@dataclass(frozen=True)
class Timing:
    group: str
    path: str
    median_ms: float
    slowest_ms: float


def add_to(report: Report, gateway: Lango, old: Particulars) -> None:
    say("timing the pages")
    visits = _visits(old, gateway.payments("state=held&limit=1")[0]["id"])
    with connect(gateway.server.mcp_url) as client:
        cookie, token = sign_in(gateway, client)
        console, api = {"Cookie": f"{cookie}={token}"}, {"Authorization": f"Bearer {token}"}
        timings = [time_visit(client, it, api if it.path.startswith("/api") else console) for it in visits]
    rows = []
    for name in dict.fromkeys(timing.group for timing in timings):
        group = [timing for timing in timings if timing.group == name]
        median_ms, slowest_ms = statistics.median(it.median_ms for it in group), max(it.slowest_ms for it in group)
        rows.append([name, str(len(group)), f"{median_ms:.1f}", f"{slowest_ms:.1f}"])
    slowest = max(timings, key=lambda timing: timing.slowest_ms)
    report.figures |= {"slowest_page_ms": slowest.slowest_ms, "pages": [asdict(timing) for timing in timings]}
    report.blocks.append(table(["Page", "Addresses", "Median ms", "Slowest ms"], rows))
    report.blocks.append(f"The slowest was `{slowest.path}`.")
    for figure, root in ("The slowest console page", "/console"), ("The slowest list of the API", "/api"):
        worst_ms = max(timing.slowest_ms for timing in timings if timing.path.startswith(root))
        report.judge(figure, f"within {WITHIN_MS} ms", f"{worst_ms:.1f} ms", worst_ms <= WITHIN_MS)


def _visits(old: Particulars, held_id: str) -> list[Visit]:
    a_call, no_call = "/console/payments/0", "No call matches."
    visits = [
        Visit("Overview", "/console", "agent-daily"),
        Visit("Approvals", "/console/approvals?show=all", a_call),
        Visit("Approvals", f"/console/approvals?show=all&after={old.id}", a_call),
        Visit("Reconciliation", "/console/reconciliation", a_call),
        Visit("A call's page", f"/console/payments/{old.id}", old.reference),
        Visit("A call's page", f"/console/payments/{held_id}", "Why it is held"),
        Visit("Audit", "/console/audit", "?before="),
        Visit("Audit", "/console/audit?before=1000", "?before=970"),
        Visit("Other pages", "/console/mandates", AGENT),
        Visit("Other pages", "/console/upstreams", "bank0"),
        Visit("Other pages", "/console/freeze", "Freeze"),
        Visit("Other pages", "/console/policy", "blocked_payees"),
        Visit("Other pages", "/console/account", PERSON),
    ]
    for query, finds in _filters(old):
        visits.append(Visit("Payments", f"/console/payments?{query}", a_call if finds is True else finds or no_call))
        visits.append(Visit("`/api/payments`", f"/api/payments?{query}", '"id":' if finds is True else finds or "[]"))
    visits += [Visit("Search", path, expect) for path, expect in _searches(old)]
    visits.append(Visit("`/api/payments`, 1,000 at once", "/api/payments?limit=1000", '"id":'))
    lists = {
        "holds": held_id,
        f"holds?agent={AGENT}": AGENT,
        f"payments/{old.id}": old.reference,
        f"payments/{old.id}/timeline": "dispatched",
        "budgets": "agent-daily",
        "mandates": AGENT,
        "upstreams": "bank0",
        "users": PERSON,
        **dict.fromkeys(["callbacks", "freezes", "clients", "grants"], "[]"),
    }
    return visits + [Visit("The rest of `/api`", f"/api/{path}", expect) for path, expect in lists.items()]


def _filters(old: Particulars) -> list[tuple[str, str | bool]]:
    """Each query, with the id that it must find, or else whether it finds any."""
    day = old.at[:10]
    filters: list[tuple[dict[str, str], str | bool]] = [
        ({}, True),
        ({"before": old.id}, True),
        ({"until": day}, True),
        ({"until": "2001-01-01"}, False),
        *(({"state": state}, True) for state in STORED_STATES),
        *(({"state": state}, False) for state in ABSENT_STATES),
        *(({"agent": agent}, True) for agent in AGENTS),
        ({"agent": "nobody"}, False),
        *(({"search": text}, old.id) for text in (old.id, old.key, old.payee, old.reference)),
        ({"search": "no-such-thing"}, False),
        ({"state": "failed", "agent": AGENT, "until": day}, True),
        ({"state": "succeeded", "agent": AGENT, "search": old.payee}, old.id),
        # Filters that each match much, and together nothing, are the most work for an index.
        *(({"state": state, "agent": "nobody"}, False) for state in ("succeeded", "failed")),
        ({"state": "reversed", "agent": AGENT}, False),
        ({"state": "held", "until": day}, False),
    ]
    return [(urlencode(query), finds) for query, finds in filters]


def _searches(old: Particulars) -> list[tuple[str, str]]:
    """Searches of payments, refusals and the audit log, each with what its answer must hold."""
    day = date.fromisoformat(old.at[:10])
    period = {"from": str(day - timedelta(days=1)), "until": str(day + timedelta(days=1))}
    texts = [old.key.upper(), old.reference.lower(), old.id.upper(), f"0{old.payee[4:]}"]
    searches = [
        *((path, {"search": text, **period}, old.id) for text in texts for path in ("search", "audit")),
        ("search", {"search": AGENT.upper(), **period}, AGENT),
        ("search", {"search": "to-a-listed-payee"}, "PAYEE_BLOCKED"),
        ("search", {"state": "blocked"}, "PAYEE_BLOCKED"),
        ("search", {"search": "400200"}, '"results":[]'),
        ("search", {"search": old.id.replace("-8000-", "-9000-")}, '"results":[]'),
        ("audit", period, "dispatched"),
        ("audit", {"event": "mandate_created"}, AGENT),
        ("audit", {"person": "nobody"}, '"results":[]'),
        # No index serves these, so each reads as many rows as one page may.
        *((path, {"direction": "in"}, '"results":[]') for path in ("search", "audit")),
    ]
    return [(f"/api/{path}?{urlencode(query)}", expect) for path, query, expect in searches]


def sign_in(gateway: Lango, client: Client) -> tuple[str, str]:
    """Enrols the first person by their link, and returns the name and the value of their cookie."""
    link = urlsplit(json.loads(gateway.installation.run("--json", "users", "add", PERSON))["link"])
    form = urlencode(dict.fromkeys(["password", "again"], secrets.token_urlsafe()))
    reply = client.send(
        "POST", f"{link.path}?{link.query}", {"Content-Type": "application/x-www-form-urlencoded"}, form
    )
    for line in reply.headers.get_all("Set-Cookie", []):
        for name, cookie in SimpleCookie(line).items():
            if cookie.value:
                return name, cookie.value
    raise BenchError(f"the one-time link gave no sign-in: {reply}")


def time_visit(client: Client, visit: Visit, headers: dict[str, str]) -> Timing:
    times_ms = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        reply = client.send("GET", visit.path, headers)
        times_ms.append((time.perf_counter() - began) * 1000)
        is_right = reply.text == "[]" if visit.expect == "[]" else visit.expect in reply.text
        if reply.status != HTTPStatus.OK or not is_right:
            raise BenchError(f"{visit.path} lacks {visit.expect!r}: {reply}")
    return Timing(visit.group, visit.path, statistics.median(times_ms), max(times_ms))
