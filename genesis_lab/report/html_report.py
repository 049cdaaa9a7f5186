"""Replays a run in its study's notebook, and saves that as `report.ipynb` and `report.html`."""

from pathlib import Path
from typing import Any

import nbformat
import papermill

from genesis_lab.report.blocks import EMPTY_CLASS
from genesis_lab.report.literal import escape_markdown

# On the cells that are there for a reader to change.
OWN_ANALYSIS_TAG = "own-analysis"


def _is_empty_section(cell: Any) -> bool:
    pages = [output.get("data", {}).get("text/html", "") for output in cell.get("outputs", ())]
    return bool(pages) and all(EMPTY_CLASS in page.partition(">")[0] for page in pages)


def _heading_level(cell: Any) -> int:
    """Returns 0 for a cell that does not start with a heading."""
    if cell.cell_type != "markdown":
        return 0
    return len(cell.source) - len(cell.source.lstrip("#"))


def _measured_cells(cells: list[Any]) -> list[Any]:
    """Drops each section that has nothing to show, with the words that introduce it."""
    kept: list[Any] = []
    for cell in cells:
        if OWN_ANALYSIS_TAG in cell.metadata.get("tags", ()):
            continue
        if not _is_empty_section(cell):
            kept.append(cell)
        elif kept and kept[-1].cell_type == "markdown" and _heading_level(kept[-1]) not in (1, 2):
            kept.pop()
    return kept


def _with_title(introduction: str, title: str) -> str:
    """Puts the run's own title in the place of the notebook's first line."""
    return f"# {escape_markdown(title)}\n" + introduction.partition("\n")[2]


def write(notebook: Path, folder: Path, title: str) -> Path:
    """Returns the HTML page, or the notebook if nbconvert is missing. Figures are saved too."""
    # Run inside the folder, so that no path of this machine ends up in a report that is shared.
    book = papermill.execute_notebook(
        str(notebook.resolve()),
        None,
        parameters={"out": "."},
        cwd=str(folder),
        progress_bar=False,
        extra_arguments=["--log-level=ERROR"],
    )
    del book.metadata["papermill"]
    executed = folder / "report.ipynb"
    executed.write_text(nbformat.writes(book), encoding="utf-8")
    try:
        from nbconvert import HTMLExporter
    except ImportError:
        return executed

    book.cells = _measured_cells(book.cells)
    title = title or f"{notebook.stem.capitalize()}: {folder.resolve().name}"
    book.cells[0].source = _with_title(book.cells[0].source, title)
    exporter = HTMLExporter(
        exclude_input=True,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        template_file="report.html.j2",
        extra_template_paths=[str(Path(__file__).parent)],
    )
    page, _ = exporter.from_notebook_node(book, resources={"metadata": {"name": title}})
    report = executed.with_suffix(".html")
    report.write_text(page, encoding="utf-8")
    return report
