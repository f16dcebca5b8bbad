"""Each alert fires when it should and only then, and every query names what the gateway serves."""

import json
import re
import socket
from collections import defaultdict
from pathlib import Path

from .chart import CHART, Json, Release, read_yaml, run, succeeded
from .conftest import StartPod
from .test_pods import DEFAULT_CONFIG

ALERTS = CHART / "monitoring/alerts.yaml"
RULES = [rule for group in read_yaml(ALERTS.read_text())[0]["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((CHART / "monitoring/dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
# Prometheus adds these when it scrapes.
SCRAPE_LABELS = {"namespace", "job", "instance"}
MINUTES = 80
HEALTHY = {
    'lango_build_info{version="1"}': 1,
    'lango_open_calls{state="unknown"}': 0,
    'lango_open_calls{state="held"}': 5,
    'lango_overdue_payments{upstream="bank"}': 0,
    'lango_next_hold_expiry_seconds{team="hr"}': 3600,
    'lango_budget_used_ratio{budget="daily",team="hr",simulated="false"}': 0.899,
    'lango_budget_used_ratio{budget="daily",team="hr",simulated="true"}': 1,
    "lango_freezes{}": 0,
    'lango_channel_up{channel="ops"}': 1,
    'lango_lost_notifications{channel="ops"}': 0,
    "lango_store_up{}": 1,
    "lango_clock_right{}": 1,
    'lango_upstream_up{upstream="bank"}': 1,
    "lango_disk_free_bytes{}": 2**29,
    "lango_policy_rejected{}": 0,
    "lango_config_last_reload_successful{}": 1,
    'lango_config_info{revision="one"}': 1,
}
BOTH, ONE = "ab", "a"
# For each alert: a series, its faulty value, the nodes that report that, and the minutes until it fires.
FAULTS: dict[str, tuple[str, float | str, str, int]] = {
    "LangoUnknownOutcome": ('lango_open_calls{state="unknown"}', 1, BOTH, 60),
    "LangoPaymentsOverdue": ('lango_overdue_payments{upstream="bank"}', 1, BOTH, 10),
    "LangoHoldExpiring": ('lango_next_hold_expiry_seconds{team="hr"}', 3599, BOTH, 5),
    "LangoBudgetNearlySpent": ('lango_budget_used_ratio{budget="daily",team="hr",simulated="false"}', 0.9, BOTH, 5),
    "LangoFrozen": ("lango_freezes{}", 1, BOTH, 15),
    "LangoChannelFailing": ('lango_channel_up{channel="ops"}', 0, BOTH, 15),
    "LangoNotificationsLost": ('lango_lost_notifications{channel="ops"}', 1, BOTH, 0),
    "LangoDown": ('lango_build_info{version="1"}', "stale", BOTH, 5),
    "LangoStoreDown": ("lango_store_up{}", 0, ONE, 2),
    "LangoClockWrong": ("lango_clock_right{}", 0, ONE, 2),
    "LangoUpstreamDown": ('lango_upstream_up{upstream="bank"}', 0, ONE, 5),
    "LangoDiskFilling": ("lango_disk_free_bytes{}", 2**29 - 1, ONE, 10),
    "LangoPolicyRejected": ("lango_policy_rejected{}", 1, ONE, 5),
    "LangoConfigurationNotInForce": ("lango_config_last_reload_successful{}", 0, ONE, 5),
    "LangoNodesDiffer": ('lango_config_info{revision="two"}', 1, ONE, 15),
}


def scenario(series: str, value: float | str, nodes: str, firing_at: dict[int, str | None]) -> Json:
    """Two healthy nodes, on some of which `series` has `value` from minute 10 on."""
    inputs = []
    for node in BOTH:
        for name in HEALTHY.keys() | {series}:
            usual = HEALTHY.get(name, "_")
            values = [usual] * 10 + [value if name == series and node in nodes else usual] * MINUTES
            labelled = name.replace("{", f'{{namespace="payments",job="lango",instance="{node}",')
            inputs.append({"series": labelled, "values": " ".join(map(str, values))})
    checks = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
        }
        for minute, alert in firing_at.items()
    ]
    return {"name": series, "interval": "1m", "input_series": inputs, "promql_expr_test": checks}


def test_each_fault_fires_its_own_alert_once_and_on_time(tmp_path: Path) -> None:
    assert FAULTS.keys() == {rule["alert"] for rule in RULES}
    tests = [
        scenario(series, value, nodes, {9 + wait: None, 10 + wait: alert})
        for alert, (series, value, nodes, wait) in FAULTS.items()
    ]
    # The loss of one node of two is no outage.
    tests.append(scenario('lango_build_info{version="1"}', "stale", ONE, {MINUTES: None}))
    file = tmp_path / "tests.json"
    file.write_text(json.dumps({"rule_files": [str(ALERTS)], "evaluation_interval": "1m", "tests": tests}))
    succeeded(run("promtool", "check", "rules", ALERTS))
    succeeded(run("promtool", "test", "rules", file))


def test_the_dashboards_queries_are_promql(tmp_path: Path) -> None:
    queries = [target["expr"].replace("$__rate_interval", "5m") for target in TARGETS]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    file = tmp_path / "rules.json"
    file.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    succeeded(run("promtool", "check", "rules", file))


def test_every_metric_and_label_that_is_named_is_served(start_pod: StartPod) -> None:
    # Bound and not listening, so that the channel's messages reach nobody.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        channel = f'[notify.ops]\nslack = "http://127.0.0.1:{closed.getsockname()[1]}"\n'
        pod = start_pod(Release({"config": DEFAULT_CONFIG + channel}), {})
        agent = pod.token("agent")
        assert pod.approve(pod.pay(agent, "paid", 100)) == "succeeded"
        assert pod.pay(agent, "held", 200)["state"] == "held"
        assert pod.pay(agent, "refused", 300, "no phone")["state"] == "blocked"
        assert pod.request("/api/budgets", token="expired")[0] == 401
        page = pod.request("/metrics")[1]
        pod.stop()

    served: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for metric, labels in re.findall(r"^(\w+)(\{.*\})? ", page, re.MULTILINE):
        served[metric].update(re.findall(r'(\w+)="(.*?)"', labels))
    queries = [(rule["expr"], str(rule["annotations"])) for rule in RULES]
    queries += [(target["expr"], target["legendFormat"]) for target in TARGETS]
    queries += [(variable["query"], "") for variable in DASHBOARD["templating"]["list"][1:]]
    for query, text in queries:
        (metric,) = set(re.findall(r"lango_\w+", query))
        assert metric in served, query
        assert set(re.findall(r'(\w+)="(.*?)"', query)) <= served[metric], query
        groupings = [set(re.findall(r"\w+", labels)) for labels in re.findall(r"by \((.*?)\)", query)]
        available = {label for label, _ in served[metric]} | SCRAPE_LABELS
        assert all(grouping <= available for grouping in groupings), query
        shown = set(re.findall(r"(?:\$labels\.|\{\{)(\w+)", text))
        assert shown <= (groupings[0] if groupings else available), text
