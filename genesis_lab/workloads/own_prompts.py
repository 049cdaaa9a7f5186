"""The user's prompts, from a JSONL file. They are never saved in a run."""

import functools
import json
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.files import decode_text, read_limited

MAX_BYTES = 64 * 2**20


def _messages(line: str) -> list[Any]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not JSON ({error}).") from None
    keys = {key.lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    if isinstance(text := keys.get("prompt", entry), str) and text:
        return [{"role": "user", "content": text}]
    turns = keys.get("messages")
    if (
        isinstance(turns, list)
        and turns
        and all(isinstance(t, dict) and "role" in t for t in turns)
    ):
        return turns
    raise InputError("has neither a `prompt` nor `messages` with roles.")


def read(file: str) -> list[list[Any]]:
    """Each prompt as the turns of a chat."""
    path = Path(file).expanduser()
    return _read(file, path.stat().st_mtime_ns if path.exists() else None)


@functools.lru_cache(maxsize=8)
def _read(file: str, _changed_at: int | None) -> list[list[Any]]:
    try:
        # Not `splitlines`, which would also cut at separators that JSON leaves unescaped.
        lines = decode_text(read_limited(Path(file).expanduser(), MAX_BYTES)).split("\n")
        prompts = []
        for number, line in enumerate(lines, 1):
            try:
                prompts += [_messages(line)] if line.strip() else []
            except InputError as error:
                raise InputError(f"line {number} {error}") from None
        if not prompts:
            raise InputError("it has no prompts.")
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return prompts
