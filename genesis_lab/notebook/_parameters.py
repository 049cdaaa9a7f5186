"""What papermill or a person may have put in a notebook's parameters."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError, unknown

_SHARED = ("experiment", "out", "model", "budget_minutes")
PARAMETERS = {
    "ablation": (*_SHARED, "patches", "rounds", "baseline"),
    "cliff": (*_SHARED, "patches", "utilisation", "cache_gib", "target"),
    "explore": ("patch", "settings"),
    "release": ("runs", "out", "previous", "title"),
    "tuning": (*_SHARED, "kernel", "tensor_parallel", "formats", "rows", "architecture", "install"),
}


def check_parameters(namespace: Mapping[str, Any], study: str = "ablation") -> None:
    """papermill passes a misspelt parameter with only a warning, and the run would ignore it."""
    for cell in namespace.get("In", []):
        if cell.startswith("# Parameters\n"):
            for line in ast.parse(cell).body:
                name = ast.unparse(line).partition(" = ")[0]
                if name not in PARAMETERS[study]:
                    raise unknown("notebook parameter", name, PARAMETERS[study])


def check_budget(minutes: Any) -> None:
    if minutes is not None and not (isinstance(minutes, int | float) and minutes > 0):
        raise InputError(f"budget_minutes is a positive number, not {minutes!r}.")


def as_path(given: str | Path) -> Path:
    # papermill turns a folder named 2 into a number.
    return Path(str(given)).expanduser()
