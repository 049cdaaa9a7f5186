"""Finds the declarations: the `PATCHES` of each public module in `genesis_lab.patches`."""

import functools
import importlib
import pkgutil
import re

from genesis_lab import patches
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.errors import unknown


def _natural_order(patch: Patch) -> list[str]:
    return [part.zfill(6) if part.isdigit() else part for part in re.split(r"(\d+)", patch.id)]


@functools.cache
def all_patches() -> dict[str, Patch]:
    declared = [
        patch
        for module in pkgutil.iter_modules(patches.__path__)
        if not module.name.startswith("_")
        for patch in importlib.import_module(f"{patches.__name__}.{module.name}").PATCHES
    ]
    return {patch.id: patch for patch in sorted(declared, key=_natural_order)}


def find(word: str) -> Patch:
    """A patch by its id or name, in any letter case."""
    for patch in all_patches().values():
        if word.strip().lower() in (patch.id.lower(), patch.name):
            return patch
    names = [patch.name for patch in all_patches().values()]
    raise unknown("patch", word, names if "-" in word else all_patches())
