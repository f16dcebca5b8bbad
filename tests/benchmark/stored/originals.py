"""Makes real payments of several agents and in several states, which the rest of the store is copied from."""

from .. import BenchError
from ..client import connect
from ..lango import AGENT, AGENT_SCOPES, Installation

AGENTS = [AGENT, "payroll-agent", "refunds-agent"]
# Out of every 20 calls that ended.
ENDINGS = [*["succeeded"] * 18, "failed", "denied"]
# It shares no factor with the number of payees, so no two copies have both amount and payee alike.
ENDED = 201
# Enough of each to fill a page of the console. These are not copied.
OPEN = ["held", "pending", "unknown"] * 35
NOTES = {"failed": "decline", "pending": "stay pending", "unknown": "be puzzling"}
ABOVE_THE_MANDATE = 60_000


def make(installation: Installation, listed_payees: int) -> None:
    blocked = installation.block_payees(listed_payees)
    with installation.serving() as gateway:
        tokens = [installation.token(agent, AGENT_SCOPES) for agent in AGENTS]
        for agent in AGENTS:
            installation.grant_mandate(agent)
        with connect(gateway.server.mcp_url) as client:
            client.pay(tokens[0], blocked, 10, "to-a-listed-payee", note="Invoice", expect="PAYEE_BLOCKED")
            for number, state in enumerate([ENDINGS[number % len(ENDINGS)] for number in range(ENDED)] + OPEN):
                is_held = state in ("held", "denied")
                amount, key = number + (ABOVE_THE_MANDATE if is_held else 1000), f"original-{number:012}"
                note, expect = NOTES.get(state, "Invoice"), f'"state":"{"held" if is_held else state}"'
                client.pay(tokens[number % len(AGENTS)], f"+2547131{number:05}", amount, key, note=note, expect=expect)
                if state == "denied":
                    path = f"/api/holds/{gateway.payments(f'search={key}')[0]['id']}/deny"
                    headers = {"Authorization": f"Bearer {gateway.admin_token}", "Content-Type": "application/json"}
                    reply = client.send("POST", path, headers, '{"note": "Not our supplier"}')
                    if '"state":"denied"' not in reply.text:
                        raise BenchError(f"a hold could not be denied: {reply}")
