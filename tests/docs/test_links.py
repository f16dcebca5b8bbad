"""Checks that relative links and their anchors resolve, and that the index leads to every page."""

import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .pages import PAGES, ROOT, name_of, tokens


@cache
def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to a page's headings."""
    seen: Counter[str] = Counter()
    found = set()
    for opening, inline in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in inline.children or [])
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def links(page: Path) -> Iterator[tuple[Path, str]]:
    for token in tokens(page):
        for child in token.children or []:
            if address := child.attrs.get("href") or child.attrs.get("src"):
                parts = urlsplit(str(address))
                if not parts.scheme:
                    yield ((page.parent / unquote(parts.path)).resolve() if parts.path else page), parts.fragment


def test_every_link_and_anchor_resolves() -> None:
    broken = [
        f"{name_of(page)} links to {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_leads_to_every_page() -> None:
    index = ROOT / "docs/README.md"
    listed = {index} | {target for target, _ in links(index)}
    # Examples, and the pages of single servers, are listed on pages of their own.
    for sublist in ("docs/examples/README.md", "docs/reference/upstreams.md"):
        listed |= {target for target, _ in links(ROOT / sublist)}
    assert [name_of(page) for page in ROOT.glob("docs/**/*.md") if page not in listed] == []


def test_every_page_that_the_source_names_exists() -> None:
    search = ["git", "grep", "--only-matching", "-I", "--extended-regexp", r"docs/[A-Za-z0-9/_-]+\.md"]
    mentions = subprocess.run(search, cwd=ROOT, check=True, capture_output=True, text=True).stdout.splitlines()
    assert [mention for mention in mentions if not (ROOT / mention.rpartition(":")[2]).exists()] == []
