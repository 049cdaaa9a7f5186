"""Finds the declarations: ours, the retired ids, and those of other packages."""

import functools
import importlib
import importlib.metadata
import pkgutil
import re
from collections.abc import Iterator

from genesis_lab.catalogue import retired
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.kernel import Kernel
from genesis_lab.errors import InputError, unknown

OWN_PACKAGE = "genesis_lab.patches"
ENTRY_POINT_GROUP = "genesis_lab.patches"


def _natural_order(patch: Patch) -> list[str]:
    return [part.zfill(6) if part.isdigit() else part for part in re.split(r"(\d+)", patch.id)]


def _module_names(package: str) -> Iterator[str]:
    """Yields the modules at any depth of a package, except private ones."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        if module.name.rpartition(".")[2].startswith("_"):
            continue
        if module.ispkg:
            yield from _module_names(module.name)
        else:
            yield module.name


@functools.cache
def all_kernels() -> dict[str, type[Kernel]]:
    """Unlike listing patches, this imports torch."""
    grids = (name for name in _module_names(OWN_PACKAGE) if name.endswith("_grid"))
    kernels = (importlib.import_module(name).KERNEL for name in grids)
    return {kernel.name: kernel for kernel in kernels}


@functools.cache
def own_patches() -> tuple[Patch, ...]:
    modules = (name for name in _module_names(OWN_PACKAGE) if not name.endswith(("_grid", "_demo")))
    built = [patch for name in modules for patch in importlib.import_module(name).PATCHES]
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


def find_patch(word: str) -> Patch:
    """A patch by its id or name, in any letter case."""
    for patch in all_patches().values():
        if word.strip().lower() in (patch.id.lower(), patch.name.lower()):
            return patch
    names = [patch.name for patch in all_patches().values()]
    raise unknown("patch", word, names if "-" in word else all_patches())
