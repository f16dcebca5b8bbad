"""The real gateway runs on what the chart renders."""

import json
import re

from .chart import CHART, ROOT, Release, read_yaml
from .conftest import StartPod
from .pod import eventually

DEFAULT_CONFIG = read_yaml((CHART / "values.yaml").read_text())[0]["config"]
CALLBACK = '[callbacks.in]\nformat = "daraja"\nupstream = "sandbox"\nsecret = "${file:/run/secrets/lango/callback}"\n'
OLD_SECRET, NEW_SECRET = "old-0123456789abcdef", "new-0123456789abcdef"


def test_a_pod_pays_once_and_keeps_its_keys_when_its_volume_is_mounted_again(start_pod: StartPod) -> None:
    pod = start_pod(Release({}), {})
    agent = pod.token("agent")
    held = pod.pay(agent, "a", 100)
    assert pod.approve(held) == "succeeded"
    wallet = pod.call(agent, "sandbox_balance", {"wallet": "+254712345678"})
    assert wallet["structuredContent"]["balance"] == "100 KES"

    pod.stop()
    pod.start()
    assert pod.path("/var/lib/lango/data/issuer.key").stat().st_mode & 0o777 == 0o660
    again = pod.pay(agent, "a", 100)
    assert (again["id"], again["replayed"]) == (held["id"], True)
    pod.lango("audit", "verify")


def test_the_service_names_are_allowed_and_the_ingress_routes_all_but_the_metrics(start_pod: StartPod) -> None:
    release = Release({"ingress": {"enabled": True}, "allowedHosts": ["pay.internal"]})
    pod = start_pod(release, {})
    auditor = pod.token("ann", "admin:budget")
    hosts = ["lango", "lango.payments", "lango.payments.svc.cluster.local", "pay.internal", "pay.example", "other"]
    assert [pod.request("/api/budgets", token=auditor, host=host)[0] for host in hosts] == [200] * 5 + [403]

    (rule,) = release.get("Ingress")["spec"]["rules"]
    routed = {path["path"] for path in rule["http"]["paths"]}
    documents = [pod.request(f"/.well-known/{name}")[1] for name in ("oauth-authorization-server", "ai-catalog.json")]
    advertised = set(re.findall(rf"https://{rule['host']}(/[^/\"]+)", "".join(documents)))
    assert routed == advertised | {"/.well-known", "/api", "/callbacks"}


def test_edits_of_the_values_and_the_secret_reach_a_running_pod(start_pod: StartPod) -> None:
    values = {"config": DEFAULT_CONFIG + CALLBACK, "existingSecret": "lango"}
    pod = start_pod(Release(values), {"callback": OLD_SECRET + "\n"})
    agent, ann = pod.token("agent"), pod.token("ann", "admin:budget")
    assert pod.request(f"/callbacks/in/{OLD_SECRET}", {})[0] == 200

    def revision() -> object:
        return json.loads(pod.request("/readyz")[1])["policy"]["revision"]

    before = revision()
    values = {**values, "config": values["config"].replace("50,000 KES", "70,000 KES")}
    edited = Release({**values, "policies": {"payees.json": '{"blocked_payees": ["+254700000666"]}'}})
    pod.update(edited, {"callback": OLD_SECRET + "\n"})
    eventually("the new policy", lambda: revision() != before)
    assert pod.pay(agent, "a", 100, "+254700000666")["reasons"][0]["code"] == "PAYEE_BLOCKED"
    eventually("the new budget", lambda: "70,000 KES" in pod.request("/api/budgets", token=ann)[1])

    pod.update(edited, {"callback": NEW_SECRET})
    eventually("the new secret", lambda: pod.request(f"/callbacks/in/{NEW_SECRET}", {})[0] == 200)
    assert pod.request(f"/callbacks/in/{OLD_SECRET}", {})[0] == 401


def test_pods_on_postgres_share_tokens_holds_and_figures(database_url: str, start_pod: StartPod) -> None:
    release = Release({"replicas": 2, "postgres": {"enabled": True}, "existingSecret": "lango"})
    secrets = {"database-url": database_url + "\n", "store-key": "0123456789abcdef" * 4 + "\n"}
    first, second = start_pod(release, secrets), start_pod(release, secrets)
    agent = first.token("agent")
    held = second.pay(agent, "a", 5000)
    figures = first.request("/metrics")[1].splitlines()
    assert 'lango_open_holds{team=""} 1' in figures
    assert 'lango_budget_used_ratio{budget="agent-daily",team="",simulated="true"} 0.1' in figures
    assert first.approve(held) == "succeeded"
    assert second.pay(agent, "a", 5000)["replayed"]


def test_the_values_in_the_manual_load(start_pod: StartPod) -> None:
    page = (ROOT / "docs/guides/kubernetes.md").read_text()
    values = read_yaml(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])[0]
    pod = start_pod(Release(values), {"callback-secret": OLD_SECRET})
    assert pod.pay(pod.token("agent"), "a", 100)["state"] == "held"
