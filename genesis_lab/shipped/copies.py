"""Copies the shipped notebooks and experiments into a user's folder."""

import os
from pathlib import Path

from genesis_lab import shipped
from genesis_lab.errors import InputError

WRITTEN = "written"
UNCHANGED = "unchanged"
# A file of that name exists and differs from ours.
KEPT = "kept"


def _copy_if_absent(source: Path, target: Path) -> str:
    content = source.read_bytes()
    if os.path.lexists(target):
        return UNCHANGED if target.is_file() and target.read_bytes() == content else KEPT
    target.parent.mkdir(parents=True, exist_ok=True)
    file = target.open("xb")
    try:
        with file:
            file.write(content)
    except BaseException:
        # Half a file would pass for the user's edit next time.
        target.unlink()
        raise
    return WRITTEN


def copy_into(folder: Path) -> dict[Path, str]:
    """Returns WRITTEN, UNCHANGED or KEPT for each target. An existing file is never touched."""
    sources = sorted([*shipped.NOTEBOOKS.glob("*.ipynb"), *shipped.EXPERIMENTS.glob("*.yaml")])
    targets = {folder / source.parent.name / source.name: source for source in sources}
    try:
        return {target: _copy_if_absent(source, target) for target, source in targets.items()}
    except OSError as error:
        raise InputError(f"cannot write to {error.filename or folder}: {error.strerror}.") from None
