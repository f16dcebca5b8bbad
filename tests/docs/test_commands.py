"""Runs each page that shows a terminal session against the real binary, and compares the output."""

import difflib
import os
from pathlib import Path

import pytest

from . import terminal
from .output import abridged
from .pages import PAGES, After, Command, File, Wait, name_of, steps

IS_UPDATING = bool(os.environ.get("LANGO_UPDATE_DOCS"))
RUNNABLE = [page for page in PAGES if any(isinstance(step, Command) for step in steps(page))]


def play(page: Path, shell: terminal.Terminal, *, is_updating: bool) -> None:
    outputs: list[tuple[Command, list[str]]] = []
    has_changed = False
    for step in steps(page):
        match step:
            case After(earlier):
                play(earlier, shell, is_updating=False)
            case File():
                shell.save(step)
            case Wait(condition):
                shell.wait_until(condition)
            case Command():
                printed, status = shell.run(step.person, step.text)
                matched = abridged(printed, step.output)
                outputs.append((step, printed if matched is None else matched))
                has_changed |= matched is None
                if is_updating:
                    continue
                where = f"{name_of(page)}:{step.output_at}: `{step.text}`"
                difference = "\n".join(difflib.unified_diff(step.output, printed, "shown", "printed", lineterm=""))
                assert matched is not None, f"{where} printed something else:\n{difference}"
                shows_error = any(line.startswith("error:") for line in step.output)
                assert status == 0 or shows_error, f"{where} exited with {status}, and the page shows no error"
    # Every output is replaced, so that the ids on a page all come from one run.
    if is_updating and has_changed:
        lines = page.read_text().splitlines()
        for command, output in reversed(outputs):
            lines[command.output_at : command.output_at + len(command.output)] = output
        page.write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_a_page_shows_what_its_commands_print(page: Path, tmp_path: Path) -> None:
    with terminal.opened(tmp_path) as shell:
        play(page, shell, is_updating=IS_UPDATING)


def test_the_tutorial_and_every_example_are_run() -> None:
    docs = Path(__file__).resolve().parents[2] / "docs"
    assert docs / "start/tutorial.md" in RUNNABLE
    sessions = "".join(page.read_text() for page in RUNNABLE)
    for example in (docs / "examples").iterdir():
        assert example.name == "README.md" or f"$EXAMPLES/{example.name}" in sessions, f"no page runs {example}"


@pytest.mark.parametrize(
    ("printed", "shown", "is_same"),
    [
        (["at 2027-03-04T05:06:07Z"], ["at  2026-06-01T09:00:00Z"], True),
        (["a", "b", "c"], ["…", "c"], True),
        (["Paid 500 KES"], ["Paid …"], True),
        (["Paid 500 KES"], ["Paid 600 KES"], False),
        (["Held 500 KES"], ["Paid …"], False),
        (["a", "b"], ["a"], False),
        (["a", "b"], ["…", "a"], False),
        ([], ["a"], False),
    ],
)
def test_only_ids_times_and_elided_text_may_differ(printed: list[str], shown: list[str], is_same: bool) -> None:
    assert (abridged(printed, shown) is not None) == is_same
