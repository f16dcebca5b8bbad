"""`--only statements`: imports a long statement, and confirms it, while payments go on."""

import json
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from . import BenchError, lango, say
from .client import connect
from .lango import AGENT, Lango
from .report import Report
from .rig import Rig

WITHIN_S = 20
PEAK_MB = 150
PAYERS = 32
OUTSIDE = 3
GIVE_UP_S = 600
NAIROBI = ZoneInfo("Africa/Nairobi")
HEADINGS = (
    "Receipt No.,Completion Time,Initiation Time,Details,Transaction Status,Paid In,Withdrawn,Balance,"
    "Balance Confirmed,Reason Type,Other Party Info,Linked Transaction ID,A/C No."
)


@dataclass(frozen=True, order=True)
class Payout:
    at: float
    phone: str
    amount: int


def measure(rig: Rig, rows: int) -> Report:
    """No call has a receipt, so every row takes the slow way: a look-up that fails, then amount, time and payee."""
    report, installation = Report(rig), lango.install(rig, "statements")
    say(f"making {rows - OUTSIDE:,} payments")
    with installation.serving() as gateway, ThreadPoolExecutor(PAYERS) as pool:
        installation.grant_mandate(AGENT)
        shares = pool.map(lambda first: _pay(gateway, range(first, rows - OUTSIDE, PAYERS)), range(PAYERS))
        payouts = [payout for share in shares for payout in share]
    payouts += [Payout(time.time(), "254799000000", 70_000 + number) for number in range(OUTSIDE)]
    file = installation.folder / "statement.csv"
    _write(file, sorted(payouts))

    # A new process, so that the peak is the import's own.
    with installation.serving() as gateway:

        def run(*arguments: str | Path) -> str:
            return installation.run("--json", "statements", *arguments, token=gateway.admin_token, timeout_s=GIVE_UP_S)

        # The first payment after a start waits for the upstream.
        _pay(gateway, range(rows, rows + 1))
        say(f"importing {rows:,} rows")
        with _paying(gateway) as waits_ms:
            began = time.monotonic()
            imported = json.loads(run("import", file, "--upstream", "bank0"))
            import_s = time.monotonic() - began
        whole_mb = gateway.server.peak_resident_mb()
        apart_mb = whole_mb - gateway.server.binary_mb()
        # The payments that were made meanwhile are rightly missing from it.
        counts = {name: total["count"] for name, total in imported["sections"].items() if name != "missing"}
        if counts != {"matched": rows - OUTSIDE, "outside": OUTSIDE}:
            raise BenchError(f"the import found {counts}")
        began = time.monotonic()
        run("confirm", imported["id"])
        confirm_s = time.monotonic() - began

    report.figures |= {"rows": rows, "import_s": import_s, "confirm_s": confirm_s, "peak_resident_mb": whole_mb}
    report.figures |= {"payments_meanwhile": len(waits_ms), "slowest_payment_ms": max(waits_ms)}
    report.judge(f"Importing {rows:,} rows", f"under {WITHIN_S} s", f"{import_s:.1f} s", import_s < WITHIN_S)
    report.judge_memory("Peak memory of that import", apart_mb, whole_mb, PEAK_MB)
    report.blocks.append(
        f"One connection made {len(waits_ms):,} payments during the import, in {statistics.median(waits_ms):.1f} ms "
        f"at the median and {max(waits_ms):.0f} ms at most. Giving every call its receipt then took {confirm_s:.1f} s."
    )
    return report


def _pay(gateway: Lango, numbers: range) -> list[Payout]:
    """No two have both the amount and the last three digits alike, which is all that a masked row shows."""
    payouts = []
    with connect(gateway.server.mcp_url) as client:
        for number in numbers:
            phone, amount, key = f"254712{number:06}", 100 + number // 1000, f"statement-{number:012}"
            client.pay(gateway.agent_token, f"+{phone}", amount, key, note="Invoice", expect='"state":"succeeded"')
            payouts.append(Payout(time.time(), phone, amount))
    return payouts


@contextmanager
def _paying(gateway: Lango) -> Iterator[list[float]]:
    """Pays without a pause until the block ends, and gives how long each payment took."""
    waits_ms: list[float] = []
    has_ended = threading.Event()

    def pay() -> None:
        with connect(gateway.server.mcp_url) as client:
            while not has_ended.is_set():
                began, payee, key = time.monotonic(), f"+254713{len(waits_ms):06}", f"meanwhile-{len(waits_ms):012}"
                client.pay(gateway.agent_token, payee, 10, key, note="Invoice", expect='"state":"succeeded"')
                waits_ms.append((time.monotonic() - began) * 1000)

    with ThreadPoolExecutor(1) as pool:
        paying = pool.submit(pay)
        try:
            yield waits_ms
        finally:
            has_ended.set()
        paying.result()


def _write(file: Path, payouts: list[Payout]) -> None:
    balance = sum(payout.amount for payout in payouts)
    with file.open("w") as sink:
        print(HEADINGS, file=sink)
        for number, payout in enumerate(payouts):
            balance -= payout.amount
            at = datetime.fromtimestamp(payout.at, NAIROBI).strftime("%d-%m-%Y %H:%M:%S")
            party = f"{payout.phone[:6]}***{payout.phone[-3:]} - WANJIKU KAMAU"
            movement = f"Business Payment to {party},Completed,,-{payout.amount}.00,{balance}.00,true"
            print(f"TF{number:08},{at},{at},{movement},Business Payment to Customer via API,{party},,", file=sink)
