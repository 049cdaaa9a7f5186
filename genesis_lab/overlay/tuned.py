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
    # By source, the user's first.
    entries: dict[str, list[tuning_table.Entry]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_tables(environ: Mapping[str, str]) -> Tables:
    tables, own = Tables(), tuning_table.user_path(environ)
    if own is None:
        return tables
    paths = {"packaged": tuning_table.PACKAGED}
    if os.path.lexists(own) or environ.get(tuning_table.PATH_VARIABLE, "").strip():
        paths = {"user": own} | paths
    for source, path in paths.items():
        try:
            tables.entries[source] = tuning_table.read(path)
        except InputError as error:
            tables.problems.append(f"{error} The defaults apply.")
    if "user" in tables.entries:
        tables.notes.append(f"tuning table {own}, entries: {len(tables.entries['user'])}")
    return tables


tables = Tables()
# By kernel, or by a kind of step in one, the settings that a patch's variables force.
overrides: dict[str, Settings] = {}
_used: dict[str, dict[str, Any]] = {}
os.register_at_fork(after_in_child=_used.clear)


def load(environ: Mapping[str, str]) -> None:
    global tables
    tables = read_tables(environ)
    settings.cache_clear()
    _used.clear()


def _card() -> str:
    import torch

    if borrowed := os.environ.get(tuning_table.CARD_VARIABLE, "").strip():
        return borrowed
    return str(torch.cuda.get_device_name()) if torch.cuda.is_available() else "cpu"


@functools.lru_cache(maxsize=4096)
def settings(kernel: str, **shape: Any) -> Settings:
    """The knobs that differ from the kernel's defaults, if any. Do not change the result."""
    card, forced = _card(), overrides.get(kernel, {})
    # Without its rows, so that batches of every size leave one line in the receipt.
    found = {"source": "default", "shape": {k: v for k, v in shape.items() if k != "rows"}}
    chosen = forced
    for source, entries in tables.entries.items():
        if entry := tuning_table.best_match(entries, card, kernel, shape):
            found, chosen = {"source": source, "shape": entry.shape}, entry.settings | forced
            break
    line = {"kernel": kernel, "card": card, **found, "settings": chosen, "forced": list(forced)}
    _used[json.dumps(line)] = line
    return chosen


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For lookups that serve no request: `used` forgets them."""
    before = set(_used)
    try:
        yield
    finally:
        for line in _used.keys() - before:
            del _used[line]
        # Or a request's own lookup would be answered without being recorded.
        settings.cache_clear()


def has_entries(kernel: str) -> bool:
    """Whether any table has settings of this kernel for this card, of whatever shape."""
    wanted = _card().lower(), kernel
    entries = (entry for table in tables.entries.values() for entry in table)
    return any((entry.card.lower(), entry.kernel) == wanted for entry in entries)


def used() -> list[dict[str, Any]]:
    return list(_used.values())
