"""Compares what a command printed with what its page shows."""

import re

ELISION = "…"
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# What differs from one run to the next. Amounts, states, codes and messages must be exactly as shown.
VARYING = {
    "id": UUID,
    "reference": re.compile(r"SBX-[0-9A-F]+"),
    "time": re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?"),
    "digest": re.compile(r"\b[0-9a-f]{12,}\b"),
    "secret": re.compile(r"(?<=/console/)(?:welcome|authorize)\S+"),
}


def _comparable(line: str) -> str:
    for name, pattern in VARYING.items():
        line = pattern.sub(f"<{name}>", line)
    return " ".join(line.split())


def abridged(printed: list[str], shown: list[str]) -> list[str] | None:
    """Returns the printed lines with the page's elisions, or None if the page shows something else.

    A line that is only `…` stands for any number of lines, and one that ends with `…` for the rest of that line.
    """
    if not shown:
        return None if printed else []
    first, rest = shown[0], shown[1:]
    if first == ELISION:
        for skipped in range(len(printed) + 1):
            if (tail := abridged(printed[skipped:], rest)) is not None:
                return [first, *tail]
        return None
    if not printed:
        return None
    if first.endswith(ELISION) and _starts_with(printed[0], first.removesuffix(ELISION)):
        line = first
    elif _comparable(printed[0]) == _comparable(first):
        line = printed[0]
    else:
        return None
    tail = abridged(printed[1:], rest)
    return None if tail is None else [line, *tail]


def _starts_with(line: str, start: str) -> bool:
    return line.startswith(start) or _comparable(line).startswith(_comparable(start))
