"""Finds the declarations: `PATCHES` in `genesis_lab.patches`, and `KERNEL` in its `grids`."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Iterator
from types import ModuleType

from genesis_lab import patches
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.kernel import Kernel
from genesis_lab.errors import unknown
from genesis_lab.patches import grids


def _natural_order(patch: Patch) -> list[str]:
    return [part.zfill(6) if part.isdigit() else part for part in re.split(r"(\d+)", patch.id)]


def _public_modules(package: ModuleType) -> Iterator[ModuleType]:
    for module in pkgutil.iter_modules(package.__path__):
        if not module.name.startswith("_") and not module.ispkg:
            yield importlib.import_module(f"{package.__name__}.{module.name}")


@functools.cache
def all_kernels() -> dict[str, type[Kernel]]:
    """Unlike listing patches, this imports torch."""
    return {module.KERNEL.name: module.KERNEL for module in _public_modules(grids)}


@functools.cache
def all_patches() -> dict[str, Patch]:
    declared = [patch for module in _public_modules(patches) for patch in module.PATCHES]
    return {patch.id: patch for patch in sorted(declared, key=_natural_order)}


def find(word: str) -> Patch:
    """A patch by its id or name, in any letter case."""
    for patch in all_patches().values():
        if word.strip().lower() in (patch.id.lower(), patch.name):
            return patch
    names = [patch.name for patch in all_patches().values()]
    raise unknown("patch", word, names if "-" in word else all_patches())
