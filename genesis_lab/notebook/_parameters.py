"""Catches a misspelt parameter, which papermill and a notebook would both ignore."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from genesis_lab.errors import nearest, unknown
from genesis_lab.studies import registry

# Of the notebooks that are no study.
_PARAMETERS = {
    "explore": ("patch", "settings"),
    "release": ("runs", "out", "previous", "title"),
}
_INJECTED_BY_PAPERMILL = "# Parameters\n"
# A variable that is less like every parameter than this is the reader's own.
_MISSPELT_FROM = 0.75


def _variables(cell: str) -> tuple[list[str], set[str]]:
    """Returns the names that a cell assigns at its top level, and the names that it reads."""
    try:
        tree = ast.parse(cell)
    except SyntaxError:
        return [], set()
    assignments = (statement for statement in tree.body if isinstance(statement, ast.Assign))
    targets = (target for assignment in assignments for target in assignment.targets)
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    assigned = [target.id for target in targets if isinstance(target, ast.Name)]
    return assigned, {node.id for node in names if isinstance(node.ctx, ast.Load)}


def _check_parameters_cell(cells: Sequence[str], parameters: Sequence[str]) -> None:
    """Looks at the latest cell that sets half of the parameters."""
    for cell in reversed(cells):
        assigned, _ = _variables(cell)
        is_parameters_cell = 2 * len(set(assigned) & set(parameters)) >= len(parameters)
        if is_parameters_cell and not cell.startswith(_INJECTED_BY_PAPERMILL):
            read_since = {
                name for later in cells[cells.index(cell) :] for name in _variables(later)[1]
            }
            for name in assigned:
                is_known = name in parameters or name in read_since
                if not is_known and nearest(name, parameters, cutoff=_MISSPELT_FROM):
                    raise unknown("notebook parameter", name, parameters)
            return


def check_parameters(namespace: Mapping[str, Any], study: str = "ablation") -> None:
    """Raises InputError at a parameter that the notebook does not have, naming the nearest."""
    parameters = _PARAMETERS.get(study) or registry.find_study(study).notebook_parameters
    cells = list(namespace.get("In", []))
    injected = [cell for cell in cells if cell.startswith(_INJECTED_BY_PAPERMILL)]
    for name in _variables(injected[-1])[0] if injected else ():
        if name not in parameters:
            raise unknown("notebook parameter", name, parameters)
    _check_parameters_cell(cells, parameters)
