"""A notebook's last cells run under papermill on every run, so they must never raise or warn."""

import warnings
from unittest import mock

import matplotlib.pyplot as plt
import nbformat

from genesis_lab import shipped
from genesis_lab.report.html_report import OWN_ANALYSIS_TAG


def run_cells(study, run):
    """Runs the reader's cells of the study's notebook on `run`, and returns their variables."""
    cells = nbformat.read(shipped.NOTEBOOKS / f"{study}.ipynb", as_version=4).cells
    variables = {"run": run}
    with (
        warnings.catch_warnings(action="error"),
        plt.rc_context(),
        mock.patch.object(plt, "show", lambda: plt.gcf().canvas.draw()),
    ):
        for cell in cells:
            if cell.cell_type == "code" and OWN_ANALYSIS_TAG in cell.metadata.get("tags", ()):
                exec(cell.source, variables)
    plt.close("all")
    return variables
