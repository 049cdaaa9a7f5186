"""Writes docs/patch-reference.md from the declarations: `python -m scripts.patch_reference`."""

import re
from collections.abc import Iterator
from pathlib import Path

from genesis_lab.catalogue import facts, retired
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.registry import all_patches, builtin_patches
from genesis_lab.catalogue.retired import RetiredPatch

TARGET = Path(__file__).parents[1] / "docs" / "patch-reference.md"
AS_CODE = ("Switch on", "Relies on")


def _text(words: str) -> str:
    return re.sub(r"([<|*$\[])", r"\\\1", words)


def _section(patch: Patch) -> Iterator[str]:
    yield from (f"### {patch.id}", "", f"`{patch.name}`. {_text(patch.purpose)}", "")
    said = facts.declared(patch)
    for label in ("Alias of", "Switch on", "Credit") if patch.alias_of else said:
        if label == "Tunables":
            yield "- Tunables:"
            for entry in said[label]:
                setting, _, meaning = entry.partition(": ")
                yield f"  - `{setting}`: {_text(meaning)}"
        else:
            entries = [f"`{e}`" if label in AS_CODE else _text(e) for e in said[label]]
            yield f"- {label}: {', '.join(entries)}"
    yield ""


def _row(patch: RetiredPatch) -> str:
    cells = patch.id, patch.name, patch.status, patch.purpose, patch.advice({})
    return f"| {' | '.join(map(_text, cells))} |"


def page() -> str:
    built = builtin_patches()
    lines = [
        "# Patch reference",
        "",
        "`make figures` writes this page from the declarations. [Patches](patches.md) is the "
        "overview, and `genesis-lab explain ID` adds what was measured.",
        "",
        " · ".join(f"[{patch.id}](#{patch.id.lower()})" for patch in built),
        "",
        "## Built",
        "",
        *(line for patch in built for line in _section(patch)),
        "## Retired",
        "",
        "Their flags are accepted, and change nothing. `explain` gives the evidence and credit.",
        "",
        *(
            f"- **{status}:** {retired.STATUSES[status]}."
            for status in ("upstream", "gone", "rejected")
        ),
        "",
        "| Id | Name | Status | What it was for | Instead |",
        "|---|---|---|---|---|",
        *(_row(patch) for patch in all_patches().values() if patch.retired),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TARGET.write_text(page())
