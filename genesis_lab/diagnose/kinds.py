"""Tells what kind of file a user has brought, from how it begins."""

import re
from pathlib import Path
from typing import Literal

from genesis_lab.diagnose.logs import log_text
from genesis_lab.diagnose.results import bench_text
from genesis_lab.errors import InputError
from genesis_lab.files import decode_text, normalise_text, require_regular_file
from genesis_lab.server.log_figures import COLOUR

HEAD_BYTES = 2**16
Form = Literal["json", "yaml", "bench", "script", "environment", "table", "log"]
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
_COMMAND = re.compile(
    r"\bvllm\s[\s\\]*serve\b|\bvllm\.entrypoints\.|\b(?:docker|podman) (?:container )?run\b"
)
_ENDINGS: dict[str, Form] = {".csv": "table", ".tsv": "table", ".yml": "yaml", ".yaml": "yaml"}


def _head(path: Path) -> str:
    require_regular_file(path)
    try:
        with path.open("rb") as file:
            raw = file.read(HEAD_BYTES)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None
    if raw.startswith(_ARCHIVES):
        raise InputError("it is an archive or a workbook. Unpack it, or save it as CSV.")
    text = normalise_text(decode_text(raw))
    if len(_NOT_TEXT.findall(text)) > len(text) / 10:
        raise InputError("it is a binary file, not text.")
    if not text.strip():
        raise InputError("it is empty.")
    return text


def form_of(path: Path) -> Form:
    head, ending = COLOUR.sub("", _head(path)), path.suffix.lower()
    code = "\n".join(line for line in head.split("\n") if not line.lstrip().startswith("#"))
    if re.search(r"""^["']?services["']? *:""", code, re.MULTILINE):
        return "yaml"
    if ending in _ENDINGS:
        return _ENDINGS[ending]
    if re.match(r'\s*(\[\s*)?\{\s*(?!"log":)["}]', head):
        return "json"
    if head.startswith("#!") or ending in (".sh", ".bash"):
        return "script"
    if bench_text.MARK.search(code):
        return "bench"
    if log_text.MARKS.search(code):
        return "log"
    if _COMMAND.search(code) and ending != ".log":
        return "script"
    lines = [line for line in code.split("\n") if line.strip()]
    if lines and all(re.match(r"\s*(export )?\w+ *=", line) for line in lines):
        return "environment"
    if ending == ".json":
        return "json"
    if re.search(r": +&\w+", code):
        return "yaml"
    is_table = sum(bool(re.search(r"[,;\t|]", line)) for line in lines) > max(len(lines) / 2, 1)
    return "table" if is_table and ending != ".log" and "Error" not in code else "log"
