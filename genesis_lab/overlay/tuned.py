"""The launch settings of this process: tables read once at boot, and what each lookup gave."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from genesis_lab.catalogue import tuning_table
from genesis_lab.catalogue.kernel import Settings
from genesis_lab.errors import InputError


@dataclass
class Tables:
    """The tuning tables that could be read, and what to log about them."""

    # By source, the user's first.
    entries: dict[str, list[tuning_table.Entry]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_tables(environ: Mapping[str, str]) -> Tables:
    """Reads the user's table and the packaged one. A bad table is a problem, not an error."""
    tables = Tables()
    user_path = tuning_table.user_path(environ)
    if user_path is None:
        return tables
    paths = {"packaged": tuning_table.PACKAGED}
    if os.path.lexists(user_path) or environ.get(tuning_table.PATH_VARIABLE, "").strip():
        paths = {"user": user_path} | paths
    for source, path in paths.items():
        try:
            tables.entries[source] = tuning_table.read(path)
        except InputError as error:
            tables.problems.append(f"{error} The defaults apply.")
    if "user" in tables.entries:
        tables.notes.append(f"tuning table {user_path}, entries: {len(tables.entries['user'])}")
    return tables


tables = Tables()
# By kernel, or by a kind of step in one, the settings that a patch's variables force.
overrides: dict[str, Settings] = {}
# The distinct lookups so far, by their JSON.
_lookups: dict[str, dict[str, Any]] = {}
os.register_at_fork(after_in_child=_lookups.clear)


def load(environ: Mapping[str, str]) -> None:
    """Reads the tables for this process, and forgets earlier lookups."""
    global tables
    tables = read_tables(environ)
    settings.cache_clear()
    _lookups.clear()


def _card_name() -> str:
    import torch

    if configured := os.environ.get(tuning_table.CARD_VARIABLE, "").strip():
        return configured
    return str(torch.cuda.get_device_name()) if torch.cuda.is_available() else "cpu"


@functools.lru_cache(maxsize=4096)
def settings(kernel: str, **shape: Any) -> Settings:
    """Returns the knobs that differ from the kernel's defaults. Do not change the result."""
    card = _card_name()
    forced = overrides.get(kernel, {})
    lookup: dict[str, Any] = {
        "kernel": kernel,
        "card": card,
        "source": "default",
        # Without its rows, so that batches of every size leave one line in the receipt.
        "shape": {key: value for key, value in shape.items() if key != "rows"},
    }
    chosen = forced
    for source, entries in tables.entries.items():
        if entry := tuning_table.best_match(entries, card, kernel, shape):
            lookup |= {"source": source, "shape": entry.shape}
            chosen = entry.settings | forced
            break
    lookup |= {"settings": chosen, "forced": list(forced)}
    _lookups[json.dumps(lookup)] = lookup
    return chosen


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Keeps the lookups inside it out of the receipt, for work that serves no request."""
    before = set(_lookups)
    try:
        yield
    finally:
        for lookup in _lookups.keys() - before:
            del _lookups[lookup]
        # Or a request's own lookup would be answered without being recorded.
        settings.cache_clear()


def tuned_rows(kernel: str) -> set[int]:
    """Returns the `rows` of each entry that any table has of this kernel, for this card."""
    key = _card_name().lower(), kernel
    entries = (entry for table in tables.entries.values() for entry in table)
    return {entry.shape["rows"] for entry in entries if (entry.card.lower(), entry.kernel) == key}


def has_entries(kernel: str) -> bool:
    """Returns whether any table has settings of this kernel for this card, at any shape."""
    return bool(tuned_rows(kernel))


def lookups() -> list[dict[str, Any]]:
    """Returns each distinct lookup with its source and its settings, for the receipt."""
    return list(_lookups.values())
