"""Finds the declarations: ours, the retired ids, and those of other packages."""

import functools
import importlib
import importlib.metadata
import pkgutil
import re
from collections.abc import Iterator
from types import ModuleType

from genesis_lab import patches
from genesis_lab.catalogue import retired
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.kernel import Kernel
from genesis_lab.errors import InputError, unknown
from genesis_lab.patches import grids

ENTRY_POINT_GROUP = "genesis_lab.patches"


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
def own_patches() -> tuple[Patch, ...]:
    built = [patch for module in _public_modules(patches) for patch in module.PATCHES]
    return tuple(sorted([*built, *retired.declared()], key=_natural_order))


def _add_from(entry: importlib.metadata.EntryPoint, declared: list[Patch]) -> None:
    for patch in entry.load():
        if not isinstance(patch, Patch):
            raise TypeError(f"expected a tuple of Patch, but it holds {patch!r}")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", patch.id):
            raise ValueError(f"the id {patch.id!r} could not be part of a variable's name")
        taken = {word.lower() for other in declared for word in (other.id, other.name)}
        if twice := {patch.id.lower(), patch.name.lower()} & {*taken, "recommended"}:
            raise ValueError(f"{min(twice)!r} is taken")
        declared.append(patch)


@functools.cache
def all_patches() -> dict[str, Patch]:
    declared = list(own_patches())
    for entry in sorted(importlib.metadata.entry_points(group=ENTRY_POINT_GROUP), key=str):
        try:
            _add_from(entry, declared)
        except Exception as error:
            package = entry.dist.name if entry.dist else entry.name
            raise InputError(
                f"the patches of {package} ({entry.value}) did not load: {error}. "
                "Mend or uninstall that package."
            ) from error
    return {patch.id: patch for patch in declared}


def find(word: str) -> Patch:
    """A patch by its id or name, in any letter case."""
    for patch in all_patches().values():
        if word.strip().lower() in (patch.id.lower(), patch.name.lower()):
            return patch
    names = [patch.name for patch in all_patches().values()]
    raise unknown("patch", word, names if "-" in word else all_patches())
