"""`--only shapes`: the CPU of a nested payment, and of each item of a listed one, beside that of a flat payment."""

from . import lango
from .catalog import SHAPES
from .load import ITEMS_PER_LIST, MANY, Case
from .report import Report, ratio
from .rig import Rig

LANGO = "lango-shapes"
FLAT, NESTED, LISTED = CASES = [Case(LANGO, "pay", MANY), Case(LANGO, "nested", MANY), Case(LANGO, "listed", MANY)]
AT_MOST = 1.2


def measure(rig: Rig) -> Report:
    # One gateway takes all three, so that each meets a store of the same size.
    gateway = lango.start(rig, LANGO, SHAPES)
    contender = gateway.contender()
    report = Report(rig)
    medians = report.add_runs(rig.alternate(CASES, {LANGO: contender}))
    for case, items, figure in [
        (NESTED, 1, "CPU of a nested payment"),
        (LISTED, ITEMS_PER_LIST, f"CPU for each item of a list of {ITEMS_PER_LIST}"),
    ]:
        times = ratio(medians[case].cpu_us_per_call, medians[FLAT].cpu_us_per_call) / items
        report.judge(figure, f"at most {AT_MOST} times a flat payment's", f"{times:.2f} times", times <= AT_MOST)
    report.add_reconciled(gateway.reconcile(contender.tally.payments))
    gateway.check_recorded(contender.tally)
    return report
