"""Finds a value or a flag in a user's text, in the ways in which people write it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from genesis_lab.deployments.launches.compose_file import as_text


def needs_no_quotes(value: Any) -> bool:
    """Returns whether the value can stand bare in a shell, and within a string of JSON."""
    is_list_of_names = isinstance(value, str) and re.fullmatch(r"[\w:,]+", value)
    return bool(is_list_of_names or re.fullmatch(r"[\w./:@+-]+", as_text(value)))


def of_value(value: Any) -> str:
    """Returns a pattern for the value."""
    text = as_text(value)
    if isinstance(value, float):
        return rf"{re.escape(text)}0*|{re.escape(text.removesuffix('.0'))}"
    if isinstance(value, int) and value >= 1000:
        return rf"{text}|[\d.]+[kKM]"
    return re.escape(text)


def of_option(name: str) -> list[str]:
    """Returns patterns for the option within `FLAGS="--seed 1"` or `${EAGER:+--enforce-eager}`."""
    flag = "--(?:no-)?" + name.replace("_", "[-_]")
    return [rf"{flag}[= ]+(?!-)[\w./:@+-]+", rf"{flag}(?!-)"]


def replace_each(
    texts: Sequence[tuple[str, str]], name: str, pattern: str, new: str
) -> Iterator[tuple[int, str]]:
    """Replaces one match at a time, those near the name first.

    Each text comes after its label. Yields the index of a text, and what it becomes.
    """
    matches = []
    previous = ""
    for index, (label, text) in enumerate(texts):
        for match in re.finditer(rf"(?<![\w.])(?:{pattern})(?![\w.])", text):
            line = text[: match.start()].rpartition("\n")[2]
            surroundings = f"{label} {previous[-100:]} {line}".lower().replace("-", "_")
            if not line.lstrip().startswith("#"):
                matches.append((name.lower() not in surroundings, index, match))
        previous = text
    for _, index, match in sorted(matches, key=lambda found: found[0]):
        yield index, match.string[: match.start()] + new + match.string[match.end() :]
