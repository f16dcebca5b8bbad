"""`--only soak`: one gateway's resident memory over a long stream of reads and payments."""

import statistics
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, replace

from . import lango, load, say
from .load import MANY, Case
from .report import Report, table
from .rig import Rig

SAMPLE_EVERY_S = 0.5
PARTS = 5
FLAT_WITHIN = 0.05


@dataclass(frozen=True)
class Sample:
    calls: int
    resident_mb: float
    resident_without_binary_mb: float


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
            samples.append(Sample(tally.calls, max(sizes), max(sizes) - gateway.server.binary_mb()))
            say(f"{tally.calls:,} of {calls:,} calls: {max(sizes):.1f} MB")
    peak_mb = gateway.server.peak_resident_mb()
    peak_without_binary_mb = peak_mb - gateway.server.binary_mb()

    payments = gateway.reconcile(tally.payments)
    records = gateway.check_recorded(tally)

    parts = [samples[len(samples) * part // PARTS : len(samples) * (part + 1) // PARTS] for part in range(PARTS)]
    medians_mb = [statistics.median(sample.resident_without_binary_mb for sample in part) for part in parts]
    # Caches fill during the first part.
    growth = medians_mb[-1] / medians_mb[1] - 1
    report = Report(rig, {"calls": tally.calls, "audit_records": records, "peak_resident_mb": peak_mb})
    report.figures |= {"memory_growth": growth, "samples": [asdict(sample) for sample in samples]}
    report.figures["peak_resident_without_binary_mb"] = peak_without_binary_mb
    headings = ["Up to call", *(f"{part[-1].calls:,}" for part in parts)]
    report.blocks.append(table(headings, [["Memory MB, without the binary", *(f"{size:.1f}" for size in medians_mb)]]))
    report.add_reconciled(payments)
    report.judge_memory(f"Peak memory over {tally.calls:,} calls", peak_without_binary_mb, peak_mb)
    figure = "Growth from the second fifth to the last"
    report.judge(figure, f"flat: under {FLAT_WITHIN:.0%}", f"{growth:+.1%}", growth < FLAT_WITHIN)
    return report
