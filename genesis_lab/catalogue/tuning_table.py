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
PATH_VARIABLE = "GENESIS_TUNING_TABLE"
CARD_VARIABLE = "GENESIS_TUNING_CARD"
PACKAGED = Path(__file__).with_name("tuning.json")


@dataclass(frozen=True)
class Entry:
    """The settings of one kernel on one card, at one shape."""

    card: str
    kernel: str
    shape: Shape
    # A knob that is not here keeps its default.
    settings: Settings
    # Where it came from, for people to read.
    measured: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str, str]:
        """A table holds one entry per key."""
        return self.card.lower(), self.kernel, json.dumps(self.shape, sort_keys=True)


def user_path(environ: Mapping[str, str]) -> Path | None:
    """Returns where the user's table is or would be, or None when tables are switched off."""
    if configured := read_variable(environ, PATH_VARIABLE):
        return None if configured.lower() == "none" else Path(configured).expanduser()
    config_home = environ.get("XDG_CONFIG_HOME") or Path("~/.config").expanduser()
    return Path(config_home, "genesis-lab", "tuning.json")


def _lower_case_keys(value: object, subject: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{subject} is not a mapping.")
    return {key.lower(): item for key, item in value.items()}


def _normalise_size(value: Any) -> Any:
    """Returns a shape's value as a lookup spells it, or its entry would match nothing."""
    text = str(value).strip().lower()
    if re.fullmatch(r"[0-9]{1,18}(\.0)?", text):
        return int(text.removesuffix(".0"))
    return text if isinstance(value, str) else value


def _parse_entry(raw_entry: object) -> Entry:
    fields = _lower_case_keys(raw_entry, "it")
    card = fields.get("card")
    kernel = fields.get("kernel")
    if not (isinstance(card, str) and isinstance(kernel, str)):
        raise InputError("it does not name a card and a kernel.")
    raw_shape = _lower_case_keys(fields.get("shape"), "its shape")
    shape = {key: _normalise_size(value) for key, value in raw_shape.items()}
    if type(shape.get("rows")) is not int:
        raise InputError("its shape has no whole number of rows.")
    settings = _lower_case_keys(fields.get("settings"), "its settings")
    # An entry of another package's kernel is kept as it is.
    if kernel_class := all_kernels().get(kernel.lower()):
        settings = {knob: kernel_class.choice(knob, value) for knob, value in settings.items()}
    return Entry(
        card=" ".join(card.split()),
        kernel=kernel.lower(),
        shape=shape,
        settings=settings,
        measured=fields.get("measured") or {},
    )


def read(path: Path) -> list[Entry]:
    """Returns every entry of the table, or raises an InputError that names the file."""
    place = ""
    try:
        table = _lower_case_keys(read_json(path, MAX_BYTES), "it")
        if not isinstance(table.get("entries"), list) or "format" not in table:
            raise InputError("it has no `format` and list of `entries`.")
        if _normalise_size(table["format"]) != FORMAT:
            raise InputError(f"it has format {table['format']!r:.20}; this release reads {FORMAT}.")
        entries = []
        for number, raw_entry in enumerate(table["entries"], 1):
            place = f"entry {number}: "
            entries.append(_parse_entry(raw_entry))
    except InputError as error:
        raise InputError(f"the tuning table {path} cannot be used: {place}{error}") from None
    return entries


def write(path: Path, entries: Iterable[Entry]) -> None:
    """Writes one entry per line. Of two for the same card and shape, the later one is kept."""
    latest = {entry.key: entry for entry in entries}
    lines = (json.dumps(asdict(entry)) for entry in latest.values())
    text = f'{{"format": {FORMAT}, "entries": [\n' + ",\n".join(lines) + "\n]}\n"
    if len(text) > MAX_BYTES:
        raise InputError(f"the tuning table {path} would pass {MAX_BYTES // 1024} KiB.")
    write_atomically(path, text, durable=True)


def add_to_user_table(entries: Iterable[Entry], environ: Mapping[str, str]) -> Path:
    """Adds the entries to the user's table and returns its path.

    A table that cannot be read is left as it is.
    """
    if (path := user_path(environ)) is None:
        raise InputError(f"{PATH_VARIABLE}=none, so there is no table to add to.")
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(target.parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            existing = read(target) if target.exists() else []
            write(target, [*existing, *entries])
        finally:
            os.close(lock)
    except OSError as error:
        raise InputError(f"cannot write the tuning table {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{error} Move it aside and run this again; the run is saved.") from None
    return path


def best_match(entries: Iterable[Entry], card: str, kernel: str, shape: Shape) -> Entry | None:
    """Returns the entry with the fewest rows that covers this shape, if there is one.

    An entry serves up to its own rows: beyond them it was never checked, and may not fit.
    """
    covering = [
        entry
        for entry in entries
        if (entry.card.lower(), entry.kernel) == (card.lower(), kernel)
        and entry.shape["rows"] >= shape["rows"]
        and entry.shape | {"rows": shape["rows"]} == shape
    ]
    return min(covering, key=lambda entry: entry.shape["rows"], default=None)
