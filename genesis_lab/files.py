"""Reading a user's file, and writing one so that a crash never leaves half of it."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError


def read_limited(path: Path, max_bytes: int) -> bytes:
    """Its errors call the file "it"."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None
    if len(raw) > max_bytes:
        raise InputError(f"it is larger than {max_bytes // 1024:,} KiB.")
    return raw


def decode_text(raw: bytes) -> str:
    """Text in UTF-8, 16 or 32, with a BOM or without. A stray byte does not spoil the rest."""
    return raw.decode(json.detect_encoding(raw), errors="replace")


def require_regular_file(path: Path) -> None:
    """Reading a pipe or a device could hang."""
    # Unlike Path's, these do not raise in a folder that may not be read.
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113
        raise InputError("it is not a plain file.")


def normalise_text(text: str) -> str:
    """Without what Windows and web pages add: other line ends, odd spaces, and a code fence."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\ufeff", "")
    return re.sub(r"(?m)^```\w*$", "", text) if text.lstrip().startswith("```") else text


def read_text(path: Path, max_bytes: int) -> str:
    require_regular_file(path)
    return normalise_text(decode_text(read_limited(path, max_bytes)))


def read_json(path: Path, max_bytes: int) -> Any:
    """In UTF-8, 16 or 32, with a BOM or without."""
    require_regular_file(path)
    raw = read_limited(path, max_bytes)
    try:
        return json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON ({error}).") from None


def file_digest(file: str) -> str:
    with Path(file).expanduser().open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:12]


def write_new(path: Path, text: str, mode: int = 0o666) -> None:
    """Never over a file that exists."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        raise InputError(f"{path} exists. Name another file, or remove it first.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except OSError as error:
        path.unlink()
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def write_atomically(path: Path, text: str, *, durable: bool = False) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
