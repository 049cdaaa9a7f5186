"""Finds a piece of vLLM's source by its "module:attribute", without importing anything."""

import ast
import functools
import importlib.util
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# The most imports and base classes that are followed for one name.
MAX_HOPS = 12


@dataclass(frozen=True)
class Definition:
    """The source of one function, class or assignment."""

    # Relative to the folder that holds the package.
    file: str
    line: int
    text: str
    node: ast.AST


def _installed_root(package: str) -> Path | None:
    """Returns the folder that holds the package."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parents[1] if spec and spec.origin else None


@functools.cache
def _parse(path: Path) -> tuple[list[ast.stmt], list[str]]:
    text = path.read_text("utf-8")
    return ast.parse(text).body, text.split("\n")


def _flatten_blocks(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Yields the statements of a body, with those inside its `if`, `try` and `with` blocks."""
    for node in body:
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _flatten_blocks(list(ast.iter_child_nodes(node)))
        else:
            yield node


def _bound_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign):
        return [ast.unparse(target) for target in node.targets]
    if isinstance(node, ast.AnnAssign):
        return [ast.unparse(node.target)]
    if isinstance(node, ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    return []


def _last_binding(body: Sequence[ast.AST], name: str) -> ast.AST | None:
    """Returns the last statement that binds the name, since overloads come before a function."""
    bindings = [node for node in _flatten_blocks(body) if name in _bound_names(node)]
    return bindings[-1] if bindings else None


def _imported_module(statement: ast.ImportFrom, file: str) -> str:
    """Returns the absolute name of the module that a statement of this file imports from."""
    parts = file.removesuffix(".py").split("/")[: -statement.level] if statement.level else []
    if statement.module:
        parts.append(statement.module)
    return ".".join(parts)


def _find(root: Path, module: str, attributes: list[str], hops: int) -> Definition | None:
    stem = module.replace(".", "/")
    candidates = (f"{stem}.py", f"{stem}/__init__.py")
    file = next((candidate for candidate in candidates if (root / candidate).is_file()), None)
    if file is None or hops > MAX_HOPS:
        return None
    module_body, lines = _parse(root / file)
    node: ast.AST | None = None
    for depth, name in enumerate(attributes):
        parent = node
        node = _last_binding(module_body if parent is None else getattr(parent, "body", []), name)
        if isinstance(node, ast.ImportFrom):
            original_name = node.names[_bound_names(node).index(name)].name
            remaining = [original_name, *attributes[depth + 1 :]]
            return _find(root, _imported_module(node, file), remaining, hops + 1)
        if node is None:
            for base in getattr(parent, "bases", ()):
                base_name = ast.unparse(base).partition("[")[0]
                if inherited := _find(root, module, [base_name, *attributes[depth:]], hops + 1):
                    return inherited
            return None
    assert isinstance(node, ast.stmt)
    first_line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    text = textwrap.dedent("\n".join(lines[first_line - 1 : node.end_lineno]))
    return Definition(file=file, line=first_line, text=text, node=node)


def find(name: str, root: Path | None = None) -> Definition | None:
    """Returns the source at "module:attribute", or None if it is not there.

    `root` is the folder that holds the package; by default it is the installed one.
    """
    module, _, attribute = name.partition(":")
    root = root or _installed_root(module.partition(".")[0])
    return _find(root, module, attribute.split("."), hops=0) if root else None
