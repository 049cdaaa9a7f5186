"""`genesis-lab explain`."""

import textwrap
from typing import Annotated

import typer

from genesis_lab.catalogue.declaration import EngineFeatures, Patch


def _needs_turboquant(patch: Patch) -> bool:
    compressed, plain = (EngineFeatures(cache, "mtp") for cache in ("turboquant_k8v4", "auto"))
    return not patch.retired and patch.applies(compressed) and not patch.applies(plain)


def explanation(word: str) -> str:
    from genesis_lab.catalogue import evidence, facts
    from genesis_lab.catalogue.registry import find_patch

    patch = find_patch(word)
    said = facts.declared(patch) | (
        {} if patch.retired else {"Measured": facts.measurements(patch)}
    )
    if _needs_turboquant(patch):
        said["Cache's cost"] = [evidence.cache_costs()]
    lines = [f"{patch.id} {patch.name}", "", textwrap.fill(patch.purpose, 100), ""]
    for label, entries in said.items():
        for number, entry in enumerate(entries):
            indent = f"{'' if number else label:16}"
            lines += textwrap.wrap(
                entry,
                100,
                initial_indent=indent,
                subsequent_indent=" " * 18,
                break_long_words=False,
            )
    return "\n".join(lines)


def explain(patch: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Say what a patch does, how to switch it on, and what it was measured to do."""
    print(explanation(patch))
