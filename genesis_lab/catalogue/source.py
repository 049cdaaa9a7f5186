"""Finds a piece of vLLM's source by its "module:attribute", without importing anything."""

import ast
import functools
import importlib.util
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# Imports and base classes followed for one name.
MOST_HOPS = 12


@dataclass(frozen=True)
class Piece:
    # Below the folder that holds the package.
    file: str
    line: int
    text: str
    node: ast.AST


def installed(package: str = "vllm") -> Path | None:
    """The folder that holds the package."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parents[1] if spec and spec.origin else None


@functools.cache
def _parse(path: Path) -> tuple[list[ast.stmt], list[str]]:
    text = path.read_text("utf-8")
    return ast.parse(text).body, text.split("\n")


def _statements(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    for node in body:
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _statements(list(ast.iter_child_nodes(node)))
        else:
            yield node


def _names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return list(
            map(ast.unparse, node.targets if isinstance(node, ast.Assign) else [node.target])
        )
    if isinstance(node, ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    return []


def _find(root: Path, module: str, path: list[str], hops: int) -> Piece | None:
    stem = module.replace(".", "/")
    file = next((f for f in (f"{stem}.py", f"{stem}/__init__.py") if (root / f).is_file()), None)
    if file is None or hops > MOST_HOPS:
        return None
    body, lines = _parse(root / file)
    node: ast.AST | None = None
    for depth, name in enumerate(path):
        owner = node
        within = body if owner is None else getattr(owner, "body", [])
        # The last, because a function's overloads come before it.
        node = next((n for n in reversed(list(_statements(within))) if name in _names(n)), None)
        if isinstance(node, ast.ImportFrom):
            package = file.removesuffix(".py").split("/")[: -node.level] if node.level else []
            origin = ".".join([*package, *filter(None, [node.module])])
            real = node.names[_names(node).index(name)].name
            return _find(root, origin, [real, *path[depth + 1 :]], hops + 1)
        if node is None:
            bases = (ast.unparse(base).partition("[")[0] for base in getattr(owner, "bases", ()))
            inherited = (_find(root, module, [base, *path[depth:]], hops + 1) for base in bases)
            return next(filter(None, inherited), None)
    assert isinstance(node, ast.stmt)
    start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return Piece(file, start, textwrap.dedent("\n".join(lines[start - 1 : node.end_lineno])), node)


def find(name: str, root: Path | None = None) -> Piece | None:
    """None if it is not there. `root` holds the package; by default it is the installed one."""
    module, _, attribute = name.partition(":")
    root = root or installed(module.partition(".")[0])
    return _find(root, module, attribute.split("."), 0) if root else None
