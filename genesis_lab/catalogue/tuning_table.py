"""A tuning table: the settings that won on a card at a shape, in one JSON file."""

import fcntl
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from genesis_lab.catalogue.declaration import read_variable
from genesis_lab.catalogue.kernel import Settings, Shape
from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.errors import InputError
from genesis_lab.files import read_json, write_atomically

FORMAT = 1
MAX_BYTES = 2**20
PATH_VARIABLE, CARD_VARIABLE = "GENESIS_TUNING_TABLE", "GENESIS_TUNING_CARD"
PACKAGED = Path(__file__).with_name("tuning.json")


@dataclass(frozen=True)
class Entry:
    card: str
    kernel: str
    shape: Shape
    # A knob that is not here keeps its default.
    settings: Settings
    # Where it came from, for people to read.
    measured: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.card.lower(), self.kernel, json.dumps(self.shape, sort_keys=True)


def user_path(environ: Mapping[str, str]) -> Path | None:
    """None when tables are switched off."""
    if named := read_variable(environ, PATH_VARIABLE):
        return None if named.lower() == "none" else Path(named).expanduser()
    config = environ.get("XDG_CONFIG_HOME") or Path("~/.config").expanduser()
    return Path(config, "genesis-lab", "tuning.json")


def _mapping(given: Any, what: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InputError(f"{what} is not a mapping.")
    return {key.lower(): value for key, value in given.items()}


def _size(given: Any) -> Any:
    """As a lookup spells it, or the entry would silently match nothing."""
    text = str(given).strip().lower()
    if re.fullmatch(r"[0-9]{1,18}(\.0)?", text):
        return int(text.removesuffix(".0"))
    return text if isinstance(given, str) else given


def _entry(given: Any) -> Entry:
    keys = _mapping(given, "it")
    card, kernel = keys.get("card"), keys.get("kernel")
    if not (isinstance(card, str) and isinstance(kernel, str)):
        raise InputError("it does not name a card and a kernel.")
    shape = {key: _size(value) for key, value in _mapping(keys.get("shape"), "its shape").items()}
    if type(shape.get("rows")) is not int:
        raise InputError("its shape has no whole number of rows.")
    settings = _mapping(keys.get("settings"), "its settings")
    # An entry of another package's kernel is kept as it is.
    if declared := all_kernels().get(kernel.lower()):
        settings = {knob: declared.choice(knob, value) for knob, value in settings.items()}
    card = " ".join(card.split())
    return Entry(card, kernel.lower(), shape, settings, keys.get("measured") or {})


def read(path: Path) -> list[Entry]:
    """All of the table, or an InputError that names it."""
    place = ""
    try:
        table = _mapping(read_json(path, MAX_BYTES), "it")
        if not isinstance(table.get("entries"), list) or "format" not in table:
            raise InputError("it has no `format` and list of `entries`.")
        if _size(table["format"]) != FORMAT:
            raise InputError(f"it has format {table['format']!r:.20}; this release reads {FORMAT}.")
        entries = []
        for number, given in enumerate(table["entries"], 1):
            place = f"entry {number}: "
            entries.append(_entry(given))
    except InputError as error:
        raise InputError(f"the tuning table {path} cannot be used: {place}{error}") from None
    return entries


def write(path: Path, entries: Iterable[Entry]) -> None:
    """One entry a line. Of two for the same card and shape, the later one is kept."""
    lines = (json.dumps(asdict(entry)) for entry in {e.key: e for e in entries}.values())
    text = f'{{"format": {FORMAT}, "entries": [\n' + ",\n".join(lines) + "\n]}\n"
    if len(text) > MAX_BYTES:
        raise InputError(f"the tuning table {path} would pass {MAX_BYTES // 1024} KiB.")
    write_atomically(path, text, durable=True)


def add_to_users(entries: Iterable[Entry], environ: Mapping[str, str]) -> Path:
    """A table that cannot be read is left as it is."""
    if (path := user_path(environ)) is None:
        raise InputError(f"{PATH_VARIABLE}=none, so there is no table to add to.")
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(target.parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            write(target, [*(read(target) if target.exists() else []), *entries])
        finally:
            os.close(lock)
    except OSError as error:
        raise InputError(f"cannot write the tuning table {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{error} Move it aside and run this again; the run is saved.") from None
    return path


def best_match(entries: Iterable[Entry], card: str, kernel: str, shape: Shape) -> Entry | None:
    """An entry serves up to its own rows: beyond them it was never checked, and may not fit."""
    covering = [
        entry
        for entry in entries
        if (entry.card.lower(), entry.kernel) == (card.lower(), kernel)
        and entry.shape["rows"] >= shape["rows"]
        and entry.shape | {"rows": shape["rows"]} == shape
    ]
    return min(covering, key=lambda entry: entry.shape["rows"], default=None)
