"""Reads the steps of a page. docs/guides/development.md describes how a page writes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("deploy/**/*.md")])

# `$ ` is the reader's prompt, and `bob$ ` is another person's.
PROMPT = re.compile(r"([a-z]*)\$ (.*)")
READER = "ann"


@dataclass
class Command:
    person: str
    text: str
    # The index, among the page's lines, of the first line of output.
    output_at: int
    output: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class File:
    path: str
    text: str
    is_appended: bool


@dataclass(frozen=True)
class Wait:
    condition: str


@dataclass(frozen=True)
class After:
    page: Path


Step = Command | File | Wait | After


def name_of(page: Path) -> str:
    return str(page.relative_to(ROOT))


def tokens(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def steps(page: Path) -> Iterator[Step]:
    for token in tokens(page):
        if token.type == "fence" and token.map:
            if token.info == "console":
                yield from _commands(token.content, first_line=token.map[0] + 1)
            elif found := re.fullmatch(r"\w+ (save|append)=(\S+)", token.info):
                yield File(found[2], token.content, is_appended=found[1] == "append")
        elif token.type == "html_block":
            for kind, value in re.findall(r"<!-- (after|wait): (.*?) -->", token.content):
                yield After((page.parent / value).resolve()) if kind == "after" else Wait(value)


def _commands(block: str, first_line: int) -> list[Command]:
    commands: list[Command] = []
    for index, line in enumerate(block.splitlines(), first_line):
        if commands and _is_unfinished(commands[-1].text):
            commands[-1].text += f"\n{line}"
            commands[-1].output_at += 1
        elif prompt := PROMPT.fullmatch(line):
            commands.append(Command(prompt[1] or READER, prompt[2], index + 1))
        elif commands:
            commands[-1].output.append(line)
        else:
            raise ValueError(f"line {index + 1}: a console block must start with a prompt")
    return commands


def _is_unfinished(command: str) -> bool:
    return command.endswith(("\\", "|")) or command.count("{") > command.count("}")
