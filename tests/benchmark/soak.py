"""`--only soak`: one gateway's resident memory over a long stream of reads and payments."""

import json
import statistics
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, replace

from . import BenchError, lango, load, say
from .load import MANY, Case
from .report import MEMORY_MB, Report, table
from .rig import Rig

SAMPLE_EVERY_S = 0.5
PARTS = 5
FLAT_WITHIN = 0.05
VERIFY_WITHIN_S = 600


@dataclass(frozen=True)
class Sample:
    calls: int
    resident_mb: float


def measure(rig: Rig, calls: int, payment_every: int) -> Report:
    gateway = lango.start(rig, "lango")
    contender, case = replace(gateway.contender(), payment_every=payment_every), Case("lango", "mixed", MANY)
    tally, samples = contender.tally, list[Sample]()
    load.warm_up(contender, case, rig.seconds, rig.machine.load_core)
    with ThreadPoolExecutor(1) as pool:
        while tally.calls < calls or len(samples) < PARTS:
            run, sizes = pool.submit(load.run, contender, case, rig.seconds, rig.machine.load_core), []
            # Under load, since an allocator may give memory back as soon as it rests.
            while wait([run], SAMPLE_EVERY_S).not_done:
                sizes.append(gateway.server.resident_mb())
            run.result()
            samples.append(Sample(tally.calls, max(sizes)))
            say(f"{tally.calls:,} of {calls:,} calls: {max(sizes):.1f} MB")
    peak_mb = gateway.server.peak_resident_mb()

    payments = gateway.reconcile(tally.payments)
    records = json.loads(gateway.installation.run("--json", "audit", "verify", timeout_s=VERIFY_WITHIN_S))["records"]
    # A read leaves one record, and a payment two.
    if records < tally.calls + tally.payments:
        raise BenchError(f"{tally.calls} calls, {tally.payments} of them payments, left only {records} audit records")

    parts = [samples[len(samples) * part // PARTS : len(samples) * (part + 1) // PARTS] for part in range(PARTS)]
    medians_mb = [statistics.median(sample.resident_mb for sample in part) for part in parts]
    # Caches fill during the first part.
    growth = medians_mb[-1] / medians_mb[1] - 1
    report = Report(rig, {"calls": tally.calls, "audit_records": records, "peak_resident_mb": peak_mb})
    report.figures |= {"memory_growth": growth, "samples": [asdict(sample) for sample in samples]}
    headings = ["Up to call", *(f"{part[-1].calls:,}" for part in parts)]
    report.blocks.append(table(headings, [["Memory MB", *(f"{size:.1f}" for size in medians_mb)]]))
    report.add_reconciled(payments)
    figure = f"Peak memory over {tally.calls:,} calls"
    report.judge(figure, f"under {MEMORY_MB} MB", f"{peak_mb:.1f} MB", peak_mb < MEMORY_MB)
    figure = "Growth from the second fifth to the last"
    report.judge(figure, f"flat: under {FLAT_WITHIN:.0%}", f"{growth:+.1%}", growth < FLAT_WITHIN)
    return report
