"""Writes docs/patch-reference.md from the declarations: `python -m scripts.patch_reference`."""

import re
from collections.abc import Iterator
from pathlib import Path

from genesis_lab.catalogue import facts, retired
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.registry import all_patches, builtin_patches
from genesis_lab.catalogue.retired import RetiredPatch

TARGET = Path(__file__).parents[1] / "docs" / "patch-reference.md"
# An alias shows only these; the rest is under its target.
ALIAS_LABELS = ("Alias of", "Switch on", "Credit")
CODE_LABELS = ("Switch on", "Relies on")


def _escape_markdown(text: str) -> str:
    return re.sub(r"([<|*$\[])", r"\\\1", text)


def _patch_section(patch: Patch) -> Iterator[str]:
    yield from (f"### {patch.id}", "", f"`{patch.name}`. {_escape_markdown(patch.purpose)}", "")
    description = facts.describe(patch)
    labels = ALIAS_LABELS if patch.alias_of else tuple(description)
    for label in labels:
        if label == "Tunables":
            yield "- Tunables:"
            for entry in description[label]:
                setting, _, meaning = entry.partition(": ")
                yield f"  - `{setting}`: {_escape_markdown(meaning)}"
        else:
            entries = [
                f"`{entry}`" if label in CODE_LABELS else _escape_markdown(entry)
                for entry in description[label]
            ]
            yield f"- {label}: {', '.join(entries)}"
    yield ""


def _retired_row(patch: RetiredPatch) -> str:
    cells = patch.id, patch.name, patch.status, patch.purpose, patch.advice({})
    return f"| {' | '.join(map(_escape_markdown, cells))} |"


def page() -> str:
    """Returns the whole page as Markdown."""
    built = builtin_patches()
    lines = [
        "# Patch reference",
        "",
        "This page lists every patch and every retired id. `make figures` generates it from the "
        "declarations. [Patches](patches.md) is the overview, and `genesis-lab explain ID` adds "
        "what was measured.",
        "",
        " · ".join(f"[{patch.id}](#{patch.id.lower()})" for patch in built),
        "",
        "## Built",
        "",
        *(line for patch in built for line in _patch_section(patch)),
        "## Retired",
        "",
        "These ids have nothing to install on this vLLM. Their flags are accepted and change "
        "nothing. `genesis-lab explain ID` gives the evidence and the credit. The status says why:",
        "",
        *(
            f"- **{status}:** {retired.STATUSES[status]}."
            for status in ("upstream", "gone", "rejected")
        ),
        "",
        "| Id | Name | Status | What it was for | Instead |",
        "|---|---|---|---|---|",
        *(_retired_row(patch) for patch in all_patches().values() if patch.retired),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TARGET.write_text(page())
