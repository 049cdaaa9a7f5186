"""`genesis-lab patches`."""

import json
import os
import sys
from collections.abc import Mapping

from genesis_lab.cli.arguments import AsJson


def show_patches(environ: Mapping[str, str], as_json: bool) -> None:
    """Prints every patch, and whether `environ` enables it. Warnings go to standard error."""
    from rich.console import Console
    from rich.table import Column, Table

    from genesis_lab.catalogue.plan import resolve
    from genesis_lab.catalogue.registry import all_patches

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


def patches(
    as_json: AsJson = False,
) -> None:
    """List the patches, and which of them the current environment switches on."""
    show_patches(os.environ, as_json)
