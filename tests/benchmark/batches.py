"""`--only batches`: the time and memory of checking and holding a sheet, and the time to open its page."""

import json
import threading
import time

from . import BenchError, lango, say
from .client import connect
from .lango import Lango
from .report import Report
from .rig import Rig
from .stored.pages import Visit, sign_in, time_visit

HELD_WITHIN_S = 2
PEAK_MB = 150
PAGE_WITHIN_MS = 200


def measure(rig: Rig, rows: int) -> Report:
    report = Report(rig)
    installation = lango.install(rig, "batches")
    lines = [f"Member of staff {number},+2547130{number:05},{1000 + number},E-{number}" for number in range(rows)]
    sheet = installation.folder / "payroll.csv"
    sheet.write_text("\n".join(["Name,Phone,Amount,Reference", *lines]))
    with installation.serving() as gateway, connect(gateway.server.mcp_url) as client:
        say(f"holding {rows:,} rows")
        is_held, waits_ms = threading.Event(), list[float]()
        freezing = threading.Thread(target=_freeze_until, args=[gateway, is_held, waits_ms])
        freezing.start()
        try:
            started = time.monotonic()
            held = json.loads(installation.run("--json", "batches", "create", sheet, token=gateway.admin_token))
            took_s = time.monotonic() - started
        finally:
            is_held.set()
            freezing.join()
        if (held["state"], held["batch"]["payments"]) != ("held", rows) or gateway.executed():
            raise BenchError(f"the batch was not held whole: {held}")
        whole_mb = gateway.server.peak_resident_mb()
        apart_mb = whole_mb - gateway.server.binary_mb()

        cookie, token = sign_in(gateway, client)
        path = f"/console/payments/{held['id']}"
        pages = {"": 0, "?show=unusual": 0, f"?after={rows}": rows - 1}
        visits = [Visit("A batch", path + query, f"Member of staff {number}<") for query, number in pages.items()]
        page_ms = max(time_visit(client, visit, {"Cookie": f"{cookie}={token}"}).slowest_ms for visit in visits)

    report.figures |= {"batch_held_s": took_s, "batch_peak_resident_without_binary_mb": apart_mb}
    report.figures |= {"batch_page_ms": page_ms, "freeze_beside_batch_ms": max(waits_ms)}
    report.blocks.append(f"Meanwhile the slowest of {len(waits_ms)} freezes took {max(waits_ms):.0f} ms.")
    report.judge(
        f"{rows:,} rows checked and held", f"under {HELD_WITHIN_S} s", f"{took_s:.2f} s", took_s < HELD_WITHIN_S
    )
    report.judge_memory(f"Peak memory, holding {rows:,} rows", apart_mb, whole_mb, PEAK_MB)
    report.judge("Their page", f"within {PAGE_WITHIN_MS} ms", f"{page_ms:.0f} ms", page_ms <= PAGE_WITHIN_MS)
    return report


def _freeze_until(gateway: Lango, is_held: threading.Event, waits_ms: list[float]) -> None:
    """Freezes another agent again and again, to see how long the batch can keep a freeze waiting."""
    headers = {"Authorization": f"Bearer {gateway.admin_token}", "Content-Type": "application/json"}
    with connect(gateway.server.mcp_url) as client:
        while not waits_ms or not is_held.wait(0.02):
            started = time.monotonic()
            reply = client.send("POST", "/api/freeze", headers, json.dumps({"agent": "another"}))
            waits_ms.append((time.monotonic() - started) * 1000)
            reply.json()
