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
    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.changed or self.missing)

    def __str__(self) -> str:
        parts = [f"{name} is gone" for name in self.missing]
        return "; ".join(parts + [f"{name} has changed" for name in self.changed])


def _meaning(node: Any) -> Any:
    """Without comments, docstrings, layout, and what differs between versions of Python."""
    if isinstance(node, list):
        return [meaning for item in node if (meaning := _meaning(item)) is not None]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return None
    if isinstance(node, ast.JoinedStr):
        return _meaning([part for part in node.values if getattr(part, "value", None) != ""])
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, *([name, _meaning(value)] for name, value in fields)]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def source_fingerprint(name: str, root: Path | None = None) -> str | None:
    piece = source.find(name, root)
    return _digest(_meaning(piece.node)) if piece else None


def patch_fingerprint(patch: Patch, root: Path | None = None) -> str:
    """What another package declares as its patch's `fingerprint`."""
    return _digest([source_fingerprint(name, root) for name in patch.fingerprinted])


@functools.cache
def recorded() -> dict[str, Any]:
    """`vllm` is the release, and `code` has each piece's fingerprint."""
    return dict(json.loads(resources.files(__package__).joinpath("fingerprints.json").read_text()))


def is_fingerprinted(patch: Patch) -> bool:
    return bool(patch.fingerprint) or set(patch.fingerprinted) <= set(recorded()["code"])


def check(patch: Patch, root: Path | None = None) -> Drift:
    now = {name: source_fingerprint(name, root) for name in patch.fingerprinted}
    missing = tuple(name for name, digest in now.items() if digest is None)
    if patch.fingerprint:
        same = missing or patch.fingerprint == patch_fingerprint(patch, root)
        return Drift(() if same else (" or ".join(patch.fingerprinted),), missing)
    known = recorded()["code"]
    return Drift(tuple(n for n, got in now.items() if got and known.get(n, got) != got), missing)
