"""Times reloads of a running gateway's configuration, from SIGHUP until the new revision is in force."""

import json
import os
import signal
import time

from . import BenchError, say
from .lango import PLENTY, Lango
from .report import Report, table

WITHIN_S = 300
# The first counts what `agent-daily` counts, and shares its balances. The second is summed from every entry.
EDITS = {"limit": ("agent", "day"), "new_balances": ("all", "month")}


def add_to(report: Report, gateways: dict[str, Lango]) -> None:
    say("reloading")
    rows = []
    for name, gateway in gateways.items():
        took_ms = {edit: _add_budget(gateway, edit, *measure) for edit, measure in EDITS.items()}
        report.figures |= {f"{name}_reload_{edit}_ms": took for edit, took in took_ms.items()}
        rows.append([name, *(f"{took:,.0f}" for took in took_ms.values())])
    report.blocks.append(table(["Reload of", "A limit, ms", "A budget with new balances, ms"], rows))


def _add_budget(gateway: Lango, name: str, per: str, window: str) -> float:
    before = _health(gateway)
    with (gateway.installation.folder / "lango.toml").open("a") as config:
        config.write(f'\n[[budgets]]\nname = "{name}"\nper = "{per}"\nwindow = "{window}"\nlimit = "{PLENTY}"\n')
    began = time.monotonic()
    os.kill(gateway.server.pid, signal.SIGHUP)
    while (health := _health(gateway)) == before and time.monotonic() < began + WITHIN_S:
        time.sleep(0.002)
    if health["file"] != "loaded" or health == before:
        raise BenchError(f"{gateway.server.name} did not reload: {health}")
    return (time.monotonic() - began) * 1000


def _health(gateway: Lango) -> dict[str, str]:
    health: dict[str, str] = json.loads(gateway.server.get("/readyz"))["config"]
    return health
