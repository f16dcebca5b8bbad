"""Configures and runs Lango with every check on, and with limits high enough that calls pass."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import ROOT
from .catalog import Catalog
from .nginx import endpoint
from .processes import LOOPBACK, Server, free_port, output, pinned, serving

AGENT = "bench-agent"
PLENTY = "1,000,000,000,000 KES"
PAGE = 1000


@dataclass(frozen=True)
class Lango:
    server: Server
    agent_token: str
    admin_token: str

    def payments_by_state(self) -> Counter[str]:
        states: Counter[str] = Counter()
        before = ""
        while page := json.loads(self.server.get(f"/api/payments?limit={PAGE}{before}", self.admin_token)):
            states.update(payment["state"] for payment in page)
            before = f"&before={page[-1]['id']}"
        return states


@contextmanager
def gateway(name: str, program: Path, core: int, folder: Path, upstream: Server, catalog: Catalog) -> Iterator[Lango]:
    folder.mkdir()
    port = free_port()
    (folder / "profile.json").write_text(_profile())
    (folder / "manifest.toml").write_text(catalog.manifest())
    url = f"http://{LOOPBACK}:{upstream.port}{endpoint(name, catalog)}"
    (folder / "lango.toml").write_text(_config(port, url, catalog.upstreams))
    lango: list[str | Path] = [program, "--config", folder / "lango.toml"]

    def token(subject: str, scope: str) -> str:
        return output([*lango, "token", "--subject", subject, "--scope", scope])

    agent_token = token(AGENT, "payments:status payments:execute")
    admin_token = token("bench-admin", "admin:budget")
    with serving(name, pinned(core, [*lango, "serve"]), port, folder) as server:
        # An inherited LANGO_URL would grant the mandate on some other gateway.
        env = {**os.environ, "LANGO_TOKEN": admin_token}
        env.pop("LANGO_URL", None)
        terms = ["--agent", AGENT, "--total", PLENTY, "--per-call", "50,000 KES", "--expires", "1d"]
        output([*lango, "mandates", "create", *terms], env)
        yield Lango(server, agent_token, admin_token)


def _profile() -> str:
    profile = json.loads((ROOT / "profiles" / "en-KE.json").read_text())
    profile["max_payments_per_minute"] = 1_000_000_000
    profile["limits"]["KES"] |= dict.fromkeys(["aml_daily_limit", "first_payee_from", "split_from"], PLENTY)
    return json.dumps(profile)


def _config(port: int, url: str, upstreams: int) -> str:
    tables = [f'listen = "{LOOPBACK}:{port}"\nprofile = "./profile.json"\n']
    tables += [
        f'[upstreams.bank{number}]\nmanifest = "./manifest.toml"\nurl = "{url}"\n' for number in range(upstreams)
    ]
    # The load calls this upstream by its tools' own names, so every contender gets the same request.
    tables[-1] += 'prefix = ""\n'
    tables.append(f'[[budgets]]\nname = "agent-daily"\nper = "agent"\nwindow = "day"\nlimit = "{PLENTY}"\n')
    return "\n".join(tables)
