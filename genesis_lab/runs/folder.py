"""A run on disk: its header `run.json`, beside the study's records, whose names start `trials`."""

import contextlib
import fcntl
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.files import read_json

# Format 2 adds the models' commits, and the trials that measure distance and perplexity.
FORMAT = 2
HEADER = "run.json"
MAX_HEADER_BYTES = 16 * 2**20
_HEADER_KEYS = {"experiment", "rig", "commit", "created"}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def exists(folder: Path) -> bool:
    return (folder / HEADER).is_file()


def read_header(folder: Path) -> dict[str, Any]:
    """Returns the content of `run.json`, if this release can read its format."""
    path = folder / HEADER
    if not exists(folder):
        inner = sorted(folder.glob(f"*/{HEADER}"))
        hint = f" A run lies inside it: {inner[0].parent}." if inner else ""
        raise InputError(f"{folder} holds no run: it has no {HEADER}.{hint}")
    try:
        header = read_json(path, MAX_HEADER_BYTES)
    except InputError as error:
        raise InputError(f"{path} is damaged or unreadable: {error}") from None
    not_ours = InputError(f"{path} is not a file of a genesis-lab run.")
    if not isinstance(header, dict) or "format" not in header:
        raise not_ours
    if header["format"] not in range(1, FORMAT + 1):
        raise InputError(
            f"{folder} has format {header['format']}, and this release reads up to {FORMAT}. "
            "Upgrade genesis-lab."
        )
    if not (header.keys() >= _HEADER_KEYS and isinstance(header["experiment"], dict)):
        raise not_ours
    return header


def refuse_orphaned_trials(folder: Path) -> None:
    """Without a header nothing says which experiment they are of, so none may join them."""
    records = [*folder.glob("trials/*.json"), *folder.glob("trials.jsonl")]
    if not exists(folder) and any(record.stat().st_size for record in records):
        raise InputError(
            f"{folder} has trials but no {HEADER}, so their experiment is unknown. "
            f"Restore its {HEADER}, or use a new folder."
        )


@contextlib.contextmanager
def reporting_damage(*folders: Path) -> Iterator[None]:
    """Blames the folders for records that have the right types and still make no sense."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        places = " or ".join(map(str, folders))
        raise InputError(f"a record in {places} is damaged ({error!r:.80}).") from None


def differences(recorded: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """Returns a phrase for each key, at any depth, whose value differs."""
    phrases = []
    for key in sorted(recorded.keys() | present.keys()):
        old, new = recorded.get(key), present.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            phrases += [f"{key}.{inner}" for inner in differences(old, new)]
        elif old != new:
            phrases.append(f"{key} was {old!r} and is {new!r}")
    return phrases


def refuse_if_different(folder: Path, what: str, changes: Sequence[str]) -> None:
    if changes:
        raise InputError(
            f"{folder} holds a run of {what}: {'; '.join(changes[:3])}. Use a new folder."
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder and refuses a second writer. The lock ends with its process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {folder}.") from None
        yield
