"""`genesis-lab explain`."""

import textwrap
from typing import Annotated

import typer

from genesis_lab.catalogue.declaration import EngineFeatures, Patch
from genesis_lab.cli.terminal import WIDTH


def _needs_turboquant(patch: Patch) -> bool:
    compressed = EngineFeatures("turboquant_k8v4", "mtp")
    plain = EngineFeatures("auto", "mtp")
    return patch.applies(compressed) and not patch.applies(plain)


def explanation(name: str) -> str:
    """Returns the text that `explain` prints for the patch that `name` identifies."""
    from genesis_lab.catalogue import evidence, facts
    from genesis_lab.catalogue.registry import find_patch

    patch = find_patch(name)
    sections = dict(facts.describe(patch))
    if not patch.retired:
        sections["Measured"] = facts.measurements(patch)
        if _needs_turboquant(patch):
            sections["Cache's cost"] = [evidence.cache_costs()]
    lines = [f"{patch.id} {patch.name}", "", textwrap.fill(patch.purpose, WIDTH), ""]
    for label, entries in sections.items():
        for number, entry in enumerate(entries):
            indent = f"{'' if number else label:16}"
            lines += textwrap.wrap(
                entry,
                WIDTH,
                initial_indent=indent,
                subsequent_indent=" " * 18,
                break_long_words=False,
            )
    return "\n".join(lines)


def explain(patch: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Say what a patch does, how to switch it on, and what it was measured to do."""
    print(explanation(patch))
