"""Packs from a real gateway pass compliance-trestle and hang together, and damaged ones do not."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from .harness import oscal
from .harness.agent import BareAgent
from .harness.answers import Json
from .harness.gateway import running_gateway
from .harness.processes import wait_for

SETTINGS = """\
profile = "en-KE"

[upstreams.sandbox]
manifest = "sandbox"
command = ["lango", "sandbox"]

[[budgets]]
name = "ever"
per = "agent"
window = "total"
limit = "1,000 KES"
"""
PHONE = "712345678"


class RunningAgent(BareAgent):
    def pay(self, run: str, amount: int) -> Json:
        arguments = {"amount": amount, "payee": f"0{PHONE}", "idempotency_key": f"payment-{amount}"}
        call = {"name": "sandbox_pay", "arguments": arguments, "_meta": {"lango/run": run}}
        return self._request("tools/call", call).message


@pytest.fixture(scope="module")
def packs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the log as `audit.jsonl`, and the packs `clean`, `partial`, `empty` and `tampered`."""
    folder = tmp_path_factory.mktemp("oscal")
    with running_gateway(folder, SETTINGS, {}) as gateway:
        agent = RunningAgent(gateway)
        held = agent.pay("clean", 100)["result"]["_meta"]["lango/decision"]
        assert gateway.approve(held["id"])["state"] == "succeeded"
        assert agent.pay("stopped", 901)["status"] == 402
        wait_for("the stopped run's evidence", (folder / "data/runs/stopped").exists)
        agent.pay("stopped", 1_000_001)
    shutil.copytree(folder / "data/runs/stopped", folder / "partial")
    (folder / "audit.jsonl").write_text(gateway.run("audit", "export"))
    gateway.run("oscal", "export", "--out", "clean", "--run", "clean")
    gateway.run("oscal", "export", "--out", "empty", "--from", "2001-01-01", "--to", "2001-01-31")
    with closing(sqlite3.connect(folder / "data/lango.db")) as store, store:
        store.execute("UPDATE audit SET hash = x'00' WHERE seq = 2")
    gateway.run("oscal", "export", "--out", "tampered")
    return folder


@pytest.mark.parametrize(("name", "open_items"), [("clean", 0), ("empty", 0), ("partial", 1), ("tampered", 4)])
def test_a_real_pack_is_valid_and_cites_real_records(packs: Path, tmp_path: Path, name: str, open_items: int) -> None:
    assert oscal.trestle_complaint(packs / name, tmp_path / "workspace") is None
    pack = oscal.read(packs / name)
    assert oscal.faults(pack) == []
    assert len(oscal.items(pack.get("poam.json", {}), "poam-items")) == open_items
    assert not any(PHONE in path.read_text() for path in (packs / name).iterdir())

    log = [json.loads(line)["body"] for line in (packs / "audit.jsonl").read_text().splitlines()]
    for observation in oscal.items(pack["assessment-results.json"], "observations"):
        for evidence in observation["relevant-evidence"]:
            cited = {prop["name"]: prop["value"] for prop in evidence["props"]}
            record = log[int(cited["audit-seq"]) - 1]
            assert "call-id" not in cited or record["call"]["id"] == cited["call-id"]


def test_every_control_is_implemented_and_related_to_nist(packs: Path) -> None:
    pack = oscal.read(packs / "clean")
    controls = oscal.items(pack["catalog.json"], "controls")
    assert all(oscal.values(control, "resource-fragment") for control in controls)
    for name in ("component-definition.json", "ssp.json"):
        assert oscal.values(pack[name], "control-id") == [control["id"] for control in controls]


def damaged(packs: Path, folder: Path, file: str, old: str, new: str) -> Path:
    shutil.copytree(packs / "tampered", folder)
    text = (folder / file).read_text()
    assert old in text
    (folder / file).write_text(text.replace(old, new, 1))
    return folder


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("assessment-results.json", '"import-ap"', '"imports"'), ("poam.json", '"not-satisfied"', '"failed"')],
)
def test_trestle_refuses_a_damaged_pack(packs: Path, tmp_path: Path, file: str, old: str, new: str) -> None:
    complaint = oscal.trestle_complaint(damaged(packs, tmp_path / "pack", file, old, new), tmp_path / "workspace")
    assert complaint is not None
    assert file in complaint.splitlines()[-1]


@pytest.mark.parametrize(
    ("file", "old", "new", "fault"),
    [
        ("assessment-results.json", "assessment-plan.json", "plan.json", "plan.json names nothing"),
        ("assessment-results.json", '"observation-uuid": "', '"observation-uuid": "0', "dangling observation"),
        ("assessment-results.json", '"EXAMINE"', '"GUESS"', "invented method"),
        ("assessment-results.json", '"lango-access_enforced"', '"lango-access_kept"', "no objective"),
        ("assessment-results.json", '"satisfied"', '"not-satisfied"', "not the findings that failed"),
        ("poam.json", '"finding-uuid": "', '"finding-uuid": "0', "dangling finding"),
        ("poam.json", '"import-ssp"', '"remarks"', "names no system"),
        ("poam.json", '"tasks"', '"remarks"', "has no task"),
        ("ssp.json", '"ns"', '"class"', "has no namespace"),
        ("ssp.json", '"lango-access"', '"ac-3"', "no control"),
        ("ssp.json", '"Lango gateway"', "null", "is null"),
        ("catalog.json", '"1.2.1"', '"1.1.2"', "wrong oscal-version"),
    ],
)
def test_what_a_validator_lets_through_is_caught(
    packs: Path, tmp_path: Path, file: str, old: str, new: str, fault: str
) -> None:
    found = oscal.faults(oscal.read(damaged(packs, tmp_path / "pack", file, old, new)))
    assert any(fault in it for it in found), found
