"""Judges an OSCAL pack: by compliance-trestle, and for the faults that trestle and NIST's schemas let through."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .answers import Json
from .processes import PATIENCE_S, TOOLS, environment

NAMESPACE = "urn:lango:oscal"
# Starting trestle takes seconds, so one process runs all of its commands, and stops at the first that fails.
_TRESTLE = """
import sys
from trestle.cli import Trestle
imports = [["import", "-f", path, "-o", "pack"] for path in sys.argv[1:]]
for command in [["init", "--local"], *imports, ["validate", "-a"]]:
    sys.argv = ["trestle", *command]
    if Trestle().run() != 0:
        sys.exit(f"failed: {command}")
"""

# Each document's content, by its file's name.
Pack = dict[str, Json]


def read(folder: Path) -> Pack:
    return {path.name: next(iter(json.loads(path.read_text()).values())) for path in folder.glob("*.json")}


def trestle_complaint(folder: Path, workspace: Path) -> str | None:
    # Importing a plan opens its profile from the current folder, and a file in that folder cannot be imported.
    shutil.copytree(folder, workspace)
    done = subprocess.run(
        [TOOLS / "trestle/bin/python", "-c", _TRESTLE, *sorted(folder.glob("*.json"))],
        cwd=workspace,
        env=environment({}),
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE_S,
    )
    return None if done.returncode == 0 else done.stdout + done.stderr


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from _members(inner)


def values(document: Json, key: str) -> list[Any]:
    return [value for name, value in _members(document) if name == key]


def items(document: Json, key: str) -> list[Any]:
    return [item for listed in values(document, key) for item in listed]


def faults(pack: Pack) -> list[str]:
    found = [f"{name}: {fault}" for name, document in pack.items() for fault in _document_faults(document, pack)]
    return found + list(_plan_faults(pack))


def _document_faults(document: Json, pack: Pack) -> Iterator[str]:
    if document["metadata"]["oscal-version"] != "1.2.1":
        yield "wrong oscal-version"
    yield from (f"{key} is null" for key, value in _members(document) if value is None)
    yield from (f"{prop['name']} has no namespace" for prop in items(document, "props") if prop.get("ns") != NAMESPACE)
    yield from (f"invented method {it}" for it in items(document, "methods") if it not in ("EXAMINE", "TEST"))

    reachable = set(pack) | {f"#{resource['uuid']}" for resource in items(document, "resources")}
    links = values(document, "href") + values(document, "source")
    yield from (f"{link} names nothing" for link in links if link not in reachable and not link.startswith("https:"))
    for kind in ("observation", "finding", "risk", "component"):
        defined = {part["uuid"] for part in items(document, f"{kind}s")}
        yield from (f"dangling {kind}" for uuid in values(document, f"{kind}-uuid") if uuid not in defined)

    controls = {control["id"] for control in items(pack["catalog.json"], "controls")}
    objectives = {part["id"] for part in items(pack["catalog.json"], "parts") if part["name"] == "assessment-objective"}
    yield from (f"no control {it}" for it in values(document, "control-id") if it not in controls)
    yield from (f"no objective {it}" for it in values(document, "target-id") if it not in objectives)


def _plan_faults(pack: Pack) -> Iterator[str]:
    findings = items(pack["assessment-results.json"], "findings")
    failed = {finding["uuid"] for finding in findings if finding["target"]["status"]["state"] == "not-satisfied"}
    poam = pack.get("poam.json")
    if failed != set(values(poam or {}, "finding-uuid")):
        yield "the POA&M's items are not the findings that failed"
    if poam and "import-ssp" not in poam:
        yield "the POA&M names no system"
    if poam and not all(items(risk, "tasks") for risk in poam["risks"]):
        yield "a risk has no task"
