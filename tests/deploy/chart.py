"""Renders the chart with Helm."""

import json
import subprocess
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/lango"
REQUIRED = {"image": {"repository": "registry.example/lango"}, "publicUrl": "https://pay.example/mcp"}

Json = dict[str, Any]


def read_yaml(text: str) -> list[Json]:
    return [document for document in yaml.safe_load_all(text) if document]


def run(*command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False, timeout=120)


def succeeded(ran: subprocess.CompletedProcess[str]) -> str:
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def helm(*arguments: str, values: Json) -> subprocess.CompletedProcess[str]:
    return run("helm", *arguments, CHART, "--namespace=payments", "--values=-", stdin=json.dumps(REQUIRED | values))


class Release:
    """The objects of a release that is named `lango`, in the namespace `payments`."""

    def __init__(self, values: Json) -> None:
        self.objects = read_yaml(succeeded(helm("template", "lango", values=values)))

    def get(self, kind: str, name: str = "lango") -> Json:
        (found,) = (item for item in self.objects if (item["kind"], item["metadata"]["name"]) == (kind, name))
        return found

    @property
    def pod(self) -> Json:
        template: Json = self.get("StatefulSet")["spec"]["template"]
        return template
