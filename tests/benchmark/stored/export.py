"""Times the export of every stored payment while payments go on, and checks it against the totals."""

import csv
import json
import os
import pty
import subprocess
import termios
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from threading import Event

from .. import BenchError, say
from ..client import connect
from ..lango import Lango
from ..programs import GNU_TIME
from ..report import Report

WITHIN_S = 20
WITHIN_MB = 150
BETWEEN_PAYMENTS_S = 0.01


@dataclass
class Meanwhile:
    payment_ms: list[float] = field(default_factory=list)
    gateway_mb: float = 0


@dataclass(frozen=True)
class Export:
    seconds: float
    command_mb: float
    gateway_mb: float
    payments: int
    slowest_payment_ms: float


def add_to(report: Report, gateway: Lango, copies: int) -> None:
    # Every copy is older than this, and every payment of today's runs is newer.
    until = str(date.today() - timedelta(days=1))
    exports = {}
    for extension in ("csv", "xlsx"):
        say(f"lango payments export, as {extension}")
        path = gateway.installation.folder / f"payments.{extension}"
        exports[extension] = cost = _export(gateway, path, until, copies)
        if extension == "csv":
            _check_total(gateway, path, until)
        path.unlink()
        report.judge(
            f"`payments export`, {copies:,} rows as {extension}",
            f"under {WITHIN_S} s and {WITHIN_MB} MB",
            f"{cost.seconds:.1f} s, {cost.command_mb:.0f} MB and {cost.gateway_mb:.0f} MB in the gateway; "
            f"the slowest of {cost.payments} payments meanwhile took {cost.slowest_payment_ms:.0f} ms",
            cost.seconds < WITHIN_S and max(cost.command_mb, cost.gateway_mb) < WITHIN_MB,
        )
    report.figures["exports"] = {extension: asdict(cost) for extension, cost in exports.items()}


def _export(gateway: Lango, path: Path, until: str, rows: int) -> Export:
    costs = path.with_suffix(".time")
    command = gateway.installation.command("payments", "export", "--to", until, "--out", path)
    env = {name: value for name, value in os.environ.items() if name != "LANGO_URL"}
    with _paying(gateway, path.suffix) as meanwhile:
        shown = _on_a_terminal(
            [GNU_TIME, "--format=%e %M", f"--output={costs}", *command],
            env | {"LANGO_TOKEN": gateway.admin_token, "TERM": "xterm"},
        )
    if f"Wrote {rows} payments" not in shown or " payments, " not in shown:
        raise BenchError(f"the export of {rows} rows lacks some, or its progress bar: {shown[-1000:]!r}")
    seconds, kibibytes = costs.read_text().split()[-2:]
    times_ms = meanwhile.payment_ms
    return Export(float(seconds), int(kibibytes) * 1024 / 1e6, meanwhile.gateway_mb, len(times_ms), max(times_ms))


def _on_a_terminal(command: list[str | Path], env: dict[str, str]) -> str:
    """Returns what the command showed there."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    shown = bytearray()
    with subprocess.Popen(command, env=env, stderr=theirs), open(ours, "rb", buffering=0) as terminal:
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := terminal.read(65536):
                shown += chunk
    return shown.decode(errors="replace")


@contextmanager
def _paying(gateway: Lango, label: str) -> Iterator[Meanwhile]:
    meanwhile, done = Meanwhile(), Event()

    def pay() -> None:
        with connect(gateway.server.mcp_url) as client:
            while not done.wait(BETWEEN_PAYMENTS_S) or not meanwhile.payment_ms:
                number, began = len(meanwhile.payment_ms), time.perf_counter()
                payee, key = f"+25471{len(label)}9{number:05}", f"during-export{label}-{number}"
                client.pay(gateway.agent_token, payee, 10, key, note="Invoice", expect='"state":"succeeded"')
                meanwhile.payment_ms.append((time.perf_counter() - began) * 1000)
                meanwhile.gateway_mb = max(meanwhile.gateway_mb, gateway.server.resident_mb())

    with ThreadPoolExecutor(1) as pool:
        payer = pool.submit(pay)
        try:
            yield meanwhile
        finally:
            done.set()
        payer.result()


def _check_total(gateway: Lango, path: Path, until: str) -> None:
    with path.open(encoding="utf-8-sig", newline="") as lines:
        exported = sum(Decimal(row["counted_out"]) for row in csv.DictReader(lines))
    command = ["--json", "payments", "totals", "--to", until]
    totals = json.loads(gateway.installation.run(*command, token=gateway.admin_token, timeout_s=600))
    if totals["all"][0]["counted"] != f"{exported:,} KES":
        raise BenchError(f"the export adds up to {exported:,}, and the totals are {totals['all']}")
