"""The chart renders valid objects, and refuses values that cannot work."""

import json
import sys
import tomllib
from pathlib import Path

import pytest

from .chart import CHART, ROOT, Json, Release, helm, read_yaml, run, succeeded

PROFILE = 'profile = "en-KE"\n'
EVERYTHING: Json = {
    "image": {"repository": "registry.example/lango", "pullSecrets": ["registry"]},
    "replicas": 3,
    "postgres": {"enabled": True},
    "existingSecret": "lango",
    "policies": {"payees.json": "{}"},
    "files": {"bank.toml": "rail = 'bank'\n"},
    "persistence": {"storageClass": "fast"},
    "service": {"annotations": {"a": "b"}},
    "ingress": {"enabled": True, "className": "nginx", "tlsSecret": "tls", "annotations": {"a": "b"}},
    "monitoring": {"serviceMonitor": True, "prometheusRule": True, "dashboard": True, "labels": {"release": "p"}},
    "envFrom": [{"secretRef": {"name": "more"}}],
    "extraVolumes": [{"name": "more", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
    "serviceAccountName": "lango",
    "podAnnotations": {"a": "b"},
    "podLabels": {"a": "b"},
    "nodeSelector": {"a": "b"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
}


@pytest.mark.parametrize("values", [{}, {"maintenance": True}, EVERYTHING], ids=["least", "maintenance", "everything"])
def test_the_objects_pass_lint_and_kubernetes_schemas(values: Json, tmp_path: Path) -> None:
    succeeded(helm("lint", "--strict", values=values))
    built_in = [item for item in Release(values).objects if "coreos" not in item["apiVersion"]]
    file = tmp_path / "objects.yaml"
    file.write_text("\n---\n".join(map(json.dumps, built_in)))
    for version in ("1.25", "1.37"):
        report = succeeded(run(Path(sys.executable).with_name("kubernetes-validate"), "--strict", "-k", version, file))
        assert report.count(" passed for ") == len(built_in), report


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicas": 2}, "several replicas need postgres.enabled"),
        ({"postgres": {"enabled": True}}, "needs existingSecret"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"image": {}}, "set image.repository"),
        ({"publicUrl": "https://pay.example"}, "set publicUrl"),
        ({"publicUrl": "http://pay.example/mcp", "ingress": {"enabled": True}}, "https publicUrl"),
        ({"allowedHosts": ["*.example"]}, "allowedHosts"),
        ({"podLabels": {"app.kubernetes.io/name": "other"}}, "podLabels cannot set"),
        ({"config": "profile = "}, "config is not TOML"),
        ({"config": ""}, "needs a profile"),
        ({"config": PROFILE + 'store = "postgres://db/lango"'}, "remove `store`"),
        ({"config": PROFILE + 'data = "/tmp"'}, "remove `data`"),
        ({"config": PROFILE + '[tls]\nkey = "k"'}, "remove `tls`"),
        ({"config": PROFILE + 'policies = "policies"'}, "remove `policies`"),
        ({"config": PROFILE + 'policies = "/more"', "policies": {"a.rego": ""}}, "remove `policies`"),
        ({"config": PROFILE + 'proxy = "${file:/run/secrets/lango/proxy}"'}, "set existingSecret"),
        ({"config": PROFILE + 'proxy = "${PROXY}"'}, "which env does not set"),
        ({"policies": {"rules/a.rego": ""}}, "with no folder"),
        ({"policies": {".a.rego": ""}}, "is not a file's name"),
        ({"policies": {"a": {"rego": ""}}}, "write each dot"),
        ({"policies": {"payees.csv": "x" * 1_000_001}}, "too large"),
        ({"files": {"a.rego": ""}}, "belongs in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_that_cannot_work_are_refused(values: Json, cause: str) -> None:
    ran = helm("template", "lango", values=values)
    assert ran.returncode != 0
    assert cause in ran.stderr


def test_files_arrive_as_they_were_saved() -> None:
    rule = ' leading space\r\n\ttab: "{{ .Values }}" # ü\n\n'
    release = Release({"config": '\ufeff# ${UNSET}\r\nprofile = "en-NG"\r\n', "policies": {"a.rego": rule}})
    assert release.get("ConfigMap", "lango-policies")["data"] == {"a.rego": rule}
    assert tomllib.loads(release.get("ConfigMap", "lango-config")["data"]["lango.toml"])["profile"] == "en-NG"


def test_an_edit_restarts_the_pods_only_if_the_chart_writes_that_setting() -> None:
    pod = Release({}).pod
    assert Release({"config": PROFILE, "policies": {"a.rego": ""}, "files": {"a.toml": ""}}).pod == pod
    assert Release({"publicUrl": "https://other.example/mcp"}).pod != pod
    assert not any("subPath" in mount for mount in pod["spec"]["containers"][0]["volumeMounts"])


def test_each_selector_finds_its_target_and_the_monitoring_files_are_carried_whole() -> None:
    release = Release(EVERYTHING)
    selectors = [release.get("Service", name)["spec"]["selector"] for name in ("lango", "lango-nodes")]
    selectors += [
        release.get(kind)["spec"]["selector"]["matchLabels"] for kind in ("StatefulSet", "PodDisruptionBudget")
    ]
    assert all(selector.items() <= release.pod["metadata"]["labels"].items() for selector in selectors)
    wanted = release.get("ServiceMonitor")["spec"]["selector"]["matchLabels"].items()
    services = [item["metadata"] for item in release.objects if item["kind"] == "Service"]
    assert [service["name"] for service in services if wanted <= service["labels"].items()] == ["lango-nodes"]

    assert [release.get("PrometheusRule")["spec"]] == read_yaml((CHART / "monitoring/alerts.yaml").read_text())
    dashboard = release.get("ConfigMap", "lango-dashboard")["data"]["lango.json"]
    assert dashboard == (CHART / "monitoring/dashboard.json").read_text()


def test_the_chart_has_the_version_of_the_package() -> None:
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    assert read_yaml((CHART / "Chart.yaml").read_text())[0]["appVersion"] == package["version"]
