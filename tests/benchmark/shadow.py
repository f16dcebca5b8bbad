"""`--only shadow`: what a shadow policy adds to p50, against the same load without one."""

import json
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from . import BenchError, lango, working
from .catalog import SMALL
from .lango import AGENT, DRAIN_WITHIN_S, Lango
from .load import MANY, Case
from .report import CALLS, Report, ratio
from .rig import Rig

WITHOUT, WITH = "lango-no-shadow", "lango-shadow"
CASES = [
    replace(case, contender=contender)
    for connections in (1, MANY)
    for case in (Case("", "read", connections), Case("", "pay", connections))
    for contender in (WITHOUT, WITH)
]
UNDER = 0.1
# The most work for the totals: every call differs.
HOLD_ALL = """package lango.rules.hold_all

escalate contains {"code": "HOLD_ALL", "message": "Every call needs a person."} if input.tool.name
"""


def measure(rig: Rig, cases: list[Case]) -> Report:
    gateways = {WITHOUT: _start(rig, WITHOUT), WITH: _start(rig, WITH, shadow_policies="next")}
    contenders = {name: gateway.contender() for name, gateway in gateways.items()}

    @contextmanager
    def conditions(case: Case) -> Iterator[None]:
        with ExitStack() as stack:
            # The gateways share a core, so the shadow's backlog would otherwise slow the baseline too.
            if case.contender == WITHOUT:
                stack.enter_context(gateways[WITH].server.paused())
            yield

    report = Report(rig)
    runs = rig.alternate(cases, contenders, conditions)
    report.add_runs(runs)
    for case in (case for case in cases if case.contender == WITH):
        # The machine drifts by more than the target, so each run is compared with the one just before it.
        pairs = zip(runs[case], runs[replace(case, contender=WITHOUT)], strict=True)
        added = statistics.median(ratio(shadowed.p50_ms, alone.p50_ms) for shadowed, alone in pairs) - 1
        report.figures[f"shadow_added_p50_{case.workload}_{case.connections}"] = added
        figure = f"p50 of a {CALLS[case.workload].lower()} with a shadow policy, {case.connections} connection(s)"
        report.judge(figure, f"under {UNDER:.0%} more", f"{added:+.1%}", added < UNDER)

    compared, dropped = _accounted_for(gateways[WITH], contenders[WITH].tally.calls)
    report.figures |= {"shadow_compared": compared, "shadow_dropped": dropped}
    report.blocks.append(f"The shadow policy compared {compared:,} calls, and dropped {dropped:,}.")
    report.add_reconciled(sum(gateways[name].reconcile(contenders[name].tally.payments) for name in gateways))
    return report


def _start(rig: Rig, name: str, shadow_policies: str = "") -> Lango:
    """With the working load's ten rules in force, and those and one more as the shadow."""
    settings = {"policies": "policies"} | ({"shadow_policies": shadow_policies} if shadow_policies else {})
    installation = lango.install(rig, name, SMALL, beside=None, **settings)
    policies = shutil.copytree(working.RULES, installation.folder / "policies")
    (policies / "data.json").write_text(json.dumps(working.RULE_DATA | {"agent_caps_minor": {AGENT: 5_000_000}}))
    if shadow_policies:
        (shutil.copytree(policies, installation.folder / shadow_policies) / "hold_all.rego").write_text(HOLD_ALL)
    gateway = rig.keep(installation.serving())
    installation.grant_mandate(AGENT)
    return gateway


def _accounted_for(gateway: Lango, calls: int) -> tuple[int, int]:
    """Waits until each call is either compared or counted as dropped, and returns both numbers."""
    deadline = time.monotonic() + DRAIN_WITHIN_S
    while True:
        view = json.loads(gateway.server.get("/api/policy/shadow", gateway.admin_token))
        results = view["results"] or {"calls": 0, "dropped": 0}
        compared, dropped = results["calls"], results["dropped"]
        # Calls that still wait need not be waited for, as long as none is lost.
        if compared and compared + dropped + view["waiting"] >= calls:
            if results["changed"]["calls"] != compared:
                raise BenchError(f"the shadow policy should differ on every call: {results}")
            return compared, dropped
        if time.monotonic() > deadline:
            raise BenchError(f"the shadow policy has not accounted for {calls} calls: {view}")
        time.sleep(0.2)
