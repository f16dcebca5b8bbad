"""The working load's gateway: many agents with OAuth grants, an operator's rules, and payments that settle later."""

import json
import shutil
from dataclasses import replace
from urllib.parse import urlencode, urlsplit

from . import HERE, BenchError, lango, say
from .catalog import WORKING, Json
from .client import Client, connect
from .lango import AGENT_SCOPES, PLENTY, Lango
from .load import Contender
from .rig import Rig
from .settlement import CALLBACK_ROUTE

AGENTS = [f"agent-{number:03}" for number in range(200)]
RULES = HERE / "rules"
RULE_DATA = {
    "agent_caps_minor": dict.fromkeys(AGENTS, 5_000_000),
    "banned_words": ["casino", "crypto", "gift card", "loan", "lottery"],
    "suspended_clients": [f"retired-{number}" for number in range(20)],
}
# A payment that breaks every rule which depends only on the payment.
BAD_PAYMENT: Json = {"payee": "+256772123456", "amount": "210000", "currency": "KES", "note": "Casino"}
BAD_PAYMENT_CODES = [
    "AGENT_CAP",
    "BANNED_PURPOSE",
    "FOREIGN_PAYEE",
    "LARGE_PAYOUT",
    "NO_INVOICE",
    "PAYEE_DAILY_CAP",
    "ROUND_AMOUNT",
]


def start(rig: Rig, name: str) -> tuple[Lango, Contender]:
    installation = lango.install(rig, name, WORKING, tables=CALLBACK_ROUTE, policies="policies")
    policies = shutil.copytree(RULES, installation.folder / "policies")
    (policies / "data.json").write_text(json.dumps(RULE_DATA))
    gateway = rig.keep(installation.serving())

    say(f"adding {len(AGENTS)} agents")
    # Whoever adds a client may not grant its mandate.
    grantor_token = installation.token("bench-treasurer", "admin:budget")
    metadata = json.loads(gateway.server.get("/.well-known/oauth-authorization-server"))
    token_path = urlsplit(metadata["token_endpoint"]).path
    tokens = []
    with connect(gateway.server.mcp_url) as client:
        for agent in AGENTS:
            added = client.api(gateway.admin_token, "/api/clients", {"name": agent, "scopes": AGENT_SCOPES.split()})
            terms: Json = {"agent": agent, "total": PLENTY, "per_call": "50,000 KES", "expires": "1d"}
            client.api(grantor_token, "/api/mandates", terms)
            tokens.append(_access_token(client, token_path, agent, str(added["client_secret"])))
        _check_rules_apply(client, tokens[0])
    if (grants := len(json.loads(gateway.server.get("/api/grants", gateway.admin_token)))) != len(AGENTS):
        raise BenchError(f"{name} lists {grants} grants for {len(AGENTS)} agents")

    tokens_file = installation.folder / "tokens"
    tokens_file.write_text("\n".join(tokens))
    return gateway, replace(gateway.contender(), working_tokens=tokens_file)


def _access_token(client: Client, path: str, agent: str, secret: str) -> str:
    form = urlencode({"grant_type": "client_credentials", "client_id": agent, "client_secret": secret})
    reply = client.send("POST", path, {"Content-Type": "application/x-www-form-urlencoded"}, form)
    return str(reply.json()["access_token"])


def _check_rules_apply(client: Client, token: str) -> None:
    """No call of the load breaks a rule, so the load cannot show that the rules run at all."""
    preview: Json = {"name": "lango_preview", "arguments": {"tool": "pay", "arguments": BAD_PAYMENT}}
    reply = client.mcp(token, "tools/call", preview)
    if missing := [code for code in BAD_PAYMENT_CODES if code not in reply.text]:
        raise BenchError(f"the operator's rules did not find {', '.join(missing)}: {reply}")
