"""Checks the commands that pages mention without running them: each subcommand and option must exist."""

import re
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from interop.harness.processes import LANGO

from .pages import PAGES, name_of, tokens


@cache
def usage(command: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """The subcommands and the options that `lango COMMAND --help` lists."""
    text = subprocess.run([LANGO, *command, "--help"], check=True, capture_output=True, text=True).stdout
    listing = text.partition("Commands:\n")[2].partition("\n\n")[0]
    return set(re.findall(r"^  ([a-z-]+)", listing, re.MULTILINE)), set(re.findall(r"--[a-z-]+", text))


def mentions(page: Path) -> Iterator[str]:
    for token in tokens(page):
        if token.type == "fence" and token.info == "sh":
            yield from re.findall(r"^lango (.*)", token.content.replace("\\\n", " "), re.MULTILINE)
        for child in token.children or []:
            if child.type == "code_inline" and child.content.startswith("lango "):
                yield child.content.removeprefix("lango ")


def unknown_words(mention: str) -> list[str]:
    # What follows a comment, a `--` or a pipe is not Lango's.
    words = re.split(r" (?:#|--|\|) ", mention)[0].replace("[", "").replace("]", "").split()
    command: tuple[str, ...] = ()
    unknown = []
    for word in words:
        if word in usage(command)[0]:
            command += (word,)
        elif word.startswith("--") and word not in usage(command)[1]:
            unknown.append(word)
    following = words[len(command) : len(command) + 1]
    # `lango eval` takes a path where its subcommand would be.
    if usage(command)[0] and command != ("eval",):
        unknown += [word for word in following if re.fullmatch(r"[a-z][a-z-]*", word) and word not in command]
    return unknown


def test_every_command_and_option_that_is_mentioned_exists() -> None:
    wrong = [
        f"{name_of(page)}: `lango {mention}` has {unknown}"
        for page in PAGES
        for mention in mentions(page)
        if (unknown := unknown_words(mention))
    ]
    assert not wrong, "\n".join(wrong)


def test_a_misspelt_command_or_option_is_found() -> None:
    assert unknown_words("holds aprove ID") == ["aprove"]
    assert unknown_words("holds approve ID --digset D") == ["--digset"]
