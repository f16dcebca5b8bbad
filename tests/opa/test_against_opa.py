"""Runs the same Rego through Lango and through stock OPA.

A policy in `policies/` must give the same findings in both on every call of `calls.json`, unless its first line
says how it differs. A file of the same name that ends in `.yaml` is its data.

    # Refused: TEXT     OPA loads it. Lango refuses it, with TEXT in the message.
    # Invalid: TEXT     Both refuse it.
    # Blocks: TEXT      On some calls Lango blocks with POLICY_ERROR, and TEXT as the cause.
    # Stricter          On some calls Lango adds a restriction.

Whatever the first line says, Lango never drops a restriction or adds a waiver.
"""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

HERE = Path(__file__).parent
OPA = str(Path(os.environ["LANGO_TEST_TOOLS"]) / "opa/bin/opa")
LANGO = os.environ["LANGO_BIN"]
CALLS: list[dict[str, Any]] = json.loads((HERE / "calls.json").read_text())
POLICIES = sorted((HERE / "policies").glob("*.rego"))
RULES = ("block", "escalate", "defer", "waive_approval")
CONFIGURATION = """
profile = "en-KE"
policies = "policies"

[upstreams.bank]
url = "http://127.0.0.1:9/never-called"
"""

# The set that it is in, its code and its message.
Finding = tuple[str, str, str]


def run(folder: Path, *command: str, given: Any = None) -> subprocess.CompletedProcess[str]:
    text = json.dumps(given)
    return subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True, timeout=120, check=False)


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "lango.toml").write_text(CONFIGURATION)
    (tmp_path / "policies").mkdir()
    return tmp_path


def in_opa(folder: Path, query: str, given: Any = None) -> Any:
    """None if the evaluation fails."""
    ran = run(folder, OPA, "eval", "--stdin-input", "--data", "policies", query, given=given)
    return json.loads(ran.stdout)["result"][0]["expressions"][0]["value"] if ran.returncode == 0 else None


def decide(folder: Path, package: str, call: dict[str, Any]) -> tuple[set[Finding], set[Finding] | None]:
    ran = run(folder, LANGO, "policy", "eval", "-", "--json", given=call)
    assert ran.returncode == 0, ran.stderr
    explained = json.loads(ran.stdout)
    ours = {
        (finding["rule"], finding["code"], finding["message"])
        for finding in explained["findings"]
        if finding["package"] in (package, "lango")
    }
    sets = in_opa(folder, f"data.{package}", explained["input"])
    if sets is None:
        return ours, None
    return ours, {(rule, finding["code"], finding["message"]) for rule in RULES for finding in sets.get(rule, [])}


@pytest.mark.parametrize("policy", POLICIES, ids=lambda path: path.stem)
def test_a_policy_agrees_or_is_refused_or_blocks(folder: Path, policy: Path) -> None:
    shutil.copy(policy, folder / "policies")
    if policy.with_suffix(".yaml").exists():
        shutil.copy(policy.with_suffix(".yaml"), folder / "policies/data.yaml")
    marked = re.match(r"# (Refused|Invalid|Blocks|Stricter):? ?(.*)", policy.read_text())
    expected, text = marked.groups() if marked else ("Agrees", "")

    checked = run(folder, OPA, "check", "policies")
    assert (checked.returncode != 0) == (expected == "Invalid"), checked.stderr
    if expected in ("Refused", "Invalid"):
        ran = run(folder, LANGO, "policy", "eval", "-", given={})
        assert ran.returncode != 0
        assert text in ran.stderr
        assert re.search(r"\.(rego|yaml):\d+", ran.stderr), ran.stderr
        return

    with ThreadPoolExecutor(2) as pool:
        decisions = list(pool.map(lambda call: decide(folder, f"lango.rules.{policy.stem}", call), CALLS))
    seen = set()
    for number, (ours, theirs) in enumerate(decisions):
        failures = [message for _, code, message in ours if code == "POLICY_ERROR"]
        if failures:
            assert expected == "Blocks", (number, failures)
            assert text in failures[0]
            seen.add("Blocks")
        elif ours != theirs:
            assert theirs is not None, f"OPA fails on call {number}, and Lango does not"
            assert expected == "Stricter", (number, ours, theirs)
            assert all(rule != "waive_approval" for rule, _, _ in ours - theirs)
            assert all(rule == "waive_approval" for rule, _, _ in theirs - ours)
            seen.add("Stricter")
    assert seen == {expected} - {"Agrees"}
    assert len({frozenset(ours) for ours, _ in decisions}) > 1, "the calls do not exercise this policy"


def expressions() -> list[tuple[str, str]]:
    """Each expression, with the note at the end of its line."""
    lines = (HERE / "expressions.txt").read_text().splitlines()
    parts = [line.partition("  # ") for line in lines if line and not line.startswith("#")]
    return [(expression, note) for expression, _, note in parts]


def test_each_expression_has_the_value_that_it_has_in_opa_or_is_an_error(folder: Path) -> None:
    # An expression that is undefined gives an empty array.
    arrays = [f"[value | value := {expression}]" for expression, _ in expressions()]
    file = folder / "policies/values_test.rego"
    rules = [f'printed_{number} := sprintf("%v", [{array}])' for number, array in enumerate(arrays)]
    file.write_text("\n".join(["package values_test", *rules]))
    printed = in_opa(folder, "data.values_test")
    assert printed, run(folder, OPA, "check", "policies").stderr

    values = [printed[f"printed_{number}"] for number in range(len(arrays))]
    tests = [f"test_{number} if {{ {array} == {values[number]} }}" for number, array in enumerate(arrays)]
    file.write_text("\n".join(["package values_test", *tests]))
    ran = run(folder, LANGO, "policy", "test", "--json")
    assert ran.stdout, ran.stderr
    failures = {test["name"]: test["failure"] for test in json.loads(ran.stdout)["tests"]}

    surprises = []
    for number, (expression, note) in enumerate(expressions()):
        failure = failures[f"values_test.test_{number}"]
        if failure == "it does not hold":
            outcome = "differs"
        elif failure and values[number] != "[]":
            outcome = "blocks"
        else:
            # That includes an error, which blocks the call, where OPA has no value and goes on.
            outcome = ""
        if outcome != note:
            surprises.append(f"{expression}: {outcome or 'agrees'}; OPA gives {values[number]}; {failure}")
    assert not surprises, "\n".join(surprises)


def test_the_manual_lists_every_function_that_is_not_compared(folder: Path) -> None:
    capabilities = json.loads(run(folder, OPA, "capabilities", "--current").stdout)
    manual = (HERE / "../../docs/reference/rego.md").read_text()
    listed = re.findall(r"`([a-z_.0-9*]+)`", manual.partition("## Functions")[2].partition("\n## ")[0])
    compared = " ".join(expression for expression, _ in expressions()) + "".join(map(Path.read_text, POLICIES))
    for function in capabilities["builtins"]:
        name = function["name"]
        if "infix" in function or function.get("deprecated") or name.startswith("internal."):
            continue
        is_listed = any(name == entry or (entry.endswith("*") and name.startswith(entry[:-1])) for entry in listed)
        assert is_listed or re.search(rf"(?<![\w.]){re.escape(name)}\(", compared), name
