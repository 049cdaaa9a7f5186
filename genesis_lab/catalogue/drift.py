"""Whether the vLLM code under a patch is still the code that it was written for."""

import ast
import functools
import hashlib
import json
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from genesis_lab.catalogue import source
from genesis_lab.catalogue.declaration import Patch


@dataclass(frozen=True)
class Drift:
    """The pieces of vLLM under a patch that differ. It is false if there are none."""

    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.changed or self.missing)

    def __str__(self) -> str:
        parts = [f"{name} is gone" for name in self.missing]
        return "; ".join(parts + [f"{name} has changed" for name in self.changed])


def _normalise(node: Any) -> Any:
    """Returns the syntax tree as nested lists.

    It leaves out comments, docstrings, layout, and what differs between versions of Python.
    """
    if isinstance(node, list):
        return [item for item in map(_normalise, node) if item is not None]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return None
    if isinstance(node, ast.JoinedStr):
        return _normalise([part for part in node.values if getattr(part, "value", None) != ""])
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, *([name, _normalise(value)] for name, value in fields)]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def source_fingerprint(name: str, root: Path | None = None) -> str | None:
    """Returns the hash of the code at "module:attribute", or None if it is not there."""
    definition = source.find(name, root)
    return _digest(_normalise(definition.node)) if definition else None


def patch_fingerprint(patch: Patch, root: Path | None = None) -> str:
    """Returns what another package declares as its patch's `fingerprint`."""
    return _digest([source_fingerprint(name, root) for name in patch.fingerprinted])


@functools.cache
def recorded_fingerprints() -> dict[str, Any]:
    """Returns `fingerprints.json`: the release under `vllm`, and each hash under `code`."""
    return dict(json.loads(resources.files(__package__).joinpath("fingerprints.json").read_text()))


def is_fingerprinted(patch: Patch) -> bool:
    """Returns whether a change in any of the patch's code would be noticed."""
    return bool(patch.fingerprint) or set(patch.fingerprinted) <= set(
        recorded_fingerprints()["code"]
    )


def check(patch: Patch, root: Path | None = None) -> Drift:
    """Returns how the vLLM in `root`, by default the installed one, differs under this patch."""
    current = {name: source_fingerprint(name, root) for name in patch.fingerprinted}
    missing = tuple(name for name, digest in current.items() if digest is None)
    if patch.fingerprint:
        if missing or patch.fingerprint == patch_fingerprint(patch, root):
            return Drift(missing=missing)
        # One hash covers all the pieces, so it cannot tell which has changed.
        return Drift(changed=(" or ".join(patch.fingerprinted),))
    reviewed = recorded_fingerprints()["code"]
    changed = tuple(
        name for name, digest in current.items() if digest and reviewed.get(name, digest) != digest
    )
    return Drift(changed=changed, missing=missing)
