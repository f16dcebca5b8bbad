"""Runs `lango serve`, and acts on it through the command line as a person would."""

import json
import subprocess
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from .answers import Json
from .processes import LANGO, PATIENCE_S, UNHURRIED_S, Server, environment, serving, wait_for

AGENT_SCOPES = "payments:status payments:quote payments:execute"
BUDGET = "agent-monthly"
BUDGET_KES = 10_000
BLOCKED_PHONE = "+254700000666"

MPESA_SETTINGS = """\
profile = "en-KE"
policies = "policies"

[upstreams.mpesa]
manifest = "mpesa"
prefix = ""
{endpoint}

[[budgets]]
name = "{budget}"
per = "agent"
window = "month"
counts = ["pay", "collect"]
limit = "{limit} KES"
"""
# Of `holds approve`: paid or pending, failed, unknown, still held, and waiting to be sent.
APPROVAL_EXITS = (0, 3, 4, 6, 7)


def kes(amount: int) -> str:
    return f"{amount:,} KES"


class Gateway:
    def __init__(self, server: Server, folder: Path, address: str) -> None:
        self.server, self.folder, self.address = server, folder, address
        self.url = f"http://{address}/mcp"
        self._person = ""
        self._person = self.token("wanjiru", "approvals:decide admin:budget compliance:read")

    def run(self, *arguments: str, exits: Container[int] = (0,), person: str = "") -> str:
        done = subprocess.run(
            [LANGO, *arguments],
            cwd=self.folder,
            env=environment({"LANGO_TOKEN": person or self._person}),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        if done.returncode not in exits:
            raise RuntimeError(f"lango {' '.join(arguments)} exited with {done.returncode}: {done.stderr}")
        return done.stdout

    def show(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--json"))

    def token(self, subject: str, scopes: str = AGENT_SCOPES) -> str:
        return self.run("token", "--subject", subject, "--scope", scopes).strip()

    def approve(self, call_id: str) -> Json:
        """Returns the call as it stands once its dispatch has ended. A payee's sum for the day can take two people."""
        command = ("holds", "approve", call_id, "--json")
        call: Json = json.loads(self.run(*command, exits=APPROVAL_EXITS))
        if call["state"] == "held":
            call = json.loads(self.run(*command, exits=APPROVAL_EXITS, person=self.token("otieno", "approvals:decide")))
        return call

    def payment(self, call_id: str) -> Json:
        call: Json = self.show("payments", "show", call_id)
        return call

    def payment_after(self, state: str, call_id: str) -> Json:
        """Waits for a call to leave a state."""

        def probe() -> Json | None:
            call = self.payment(call_id)
            return call if call["state"] != state else None

        return wait_for(f"{call_id} to be no longer {state}", probe, UNHURRIED_S)

    def audit_events(self, agent: str) -> list[Json]:
        events = [json.loads(line)["body"] for line in self.run("audit", "export").splitlines()]
        return [event for event in events if event.get("call", {}).get("agent") == agent]

    def readiness(self) -> Json | None:
        with closing(HTTPConnection(self.address, timeout=PATIENCE_S)) as connection:
            connection.request("GET", "/readyz")
            report: Json = json.load(connection.getresponse())
        return report if report["ready"] and set(report["upstreams"].values()) == {"up"} else None


def stdio_endpoint(command: Sequence[str | Path], variables: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """An upstream's keys, and the gateway's environment, through which the manual advises passing variables."""
    references = ", ".join(f'{name} = "${{UPSTREAM_{name}}}"' for name in variables)
    endpoint = f"command = {json.dumps([str(part) for part in command])}\nenv = {{ {references} }}"
    return endpoint, {f"UPSTREAM_{name}": value for name, value in variables.items()}


@contextmanager
def over_stdio(folder: Path, program: Path, variables: Mapping[str, str], tables: str = "") -> Iterator[Gateway]:
    endpoint, passed = stdio_endpoint([program], variables)
    with before_mpesa(folder, endpoint, passed, tables) as gateway:
        yield gateway


@contextmanager
def over_http(folder: Path, url: str) -> Iterator[Gateway]:
    with before_mpesa(folder, f'url = "{url}"', {}, "") as gateway:
        yield gateway


def before_mpesa(
    folder: Path, endpoint: str, variables: Mapping[str, str], tables: str, is_up: bool = True
) -> AbstractContextManager[Gateway]:
    (folder / "policies").mkdir(exist_ok=True)
    (folder / "policies/payees.json").write_text(json.dumps({"blocked_payees": [BLOCKED_PHONE]}))
    settings = MPESA_SETTINGS.format(endpoint=endpoint, budget=BUDGET, limit=BUDGET_KES)
    return running_gateway(folder, f"{settings}\n{tables}", variables, is_up)


@contextmanager
def running_gateway(folder: Path, settings: str, variables: Mapping[str, str], is_up: bool = True) -> Iterator[Gateway]:
    """`settings` is all of lango.toml but `listen`. In a folder that was used before, this is a restart.

    With `is_up`, it waits for the upstreams.
    """

    def configure(listen: str) -> None:
        (folder / "lango.toml").write_text(f'listen = "{listen}"\n{settings}')

    configure("127.0.0.1:0")
    with serving([LANGO, "serve"], {"LANGO_LOG": "trace", **variables}, folder / "lango.log") as server:
        address = server.announced(r"listening on http://(127\.0\.0\.1:\d+)/mcp")
        # The other commands read the gateway's address, and its tokens' audience, from the file.
        configure(address)
        gateway = Gateway(server, folder, address)
        if is_up:
            wait_for(f"the upstream to come up; see {server.log}", gateway.readiness)
        yield gateway
