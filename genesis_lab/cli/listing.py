"""`genesis-lab patches` and `genesis-lab explain`."""

import json
import sys
import textwrap
from collections.abc import Mapping

from rich.console import Console
from rich.table import Column, Table

from genesis_lab.catalogue import evidence, facts
from genesis_lab.catalogue.declaration import EngineFeatures, Patch
from genesis_lab.catalogue.plan import resolve
from genesis_lab.catalogue.registry import all_patches, find_patch


def show_patches(environ: Mapping[str, str], as_json: bool) -> None:
    plan = resolve(environ)
    for warning in (*plan.warnings, *plan.notes):
        print(f"genesis-lab: {warning}", file=sys.stderr)
    rows = [
        {
            "id": patch.id,
            "name": patch.name,
            "flag": patch.flag,
            "status": patch.status,
            "enabled": plan.enables(patch),
            "reason": plan.reasons[patch.id],
        }
        for patch in all_patches().values()
    ]
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    keys = ("id", "name", "status", "enabled", "reason")
    table = Table(*(Column(key, overflow="fold") for key in keys), box=None, pad_edge=False)
    for row in rows:
        shown = row | {"enabled": "yes" if row["enabled"] else "no"}
        table.add_row(*(str(shown[key]) for key in keys), style="bold" if row["enabled"] else None)
    Console(markup=False).print(table)


def _needs_turboquant(patch: Patch) -> bool:
    compressed, plain = (EngineFeatures(cache, "mtp") for cache in ("turboquant_k8v4", "auto"))
    return not patch.retired and patch.applies(compressed) and not patch.applies(plain)


def explanation(word: str) -> str:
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
