"""Writes everything that is derived from `data/`, except the notebooks' outputs."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from genesis_lab.catalogue import tuning_table
from genesis_lab.recommend import records
from genesis_lab.report import style
from genesis_lab.studies.ablation.report import factor_forest, forest, sweep_plot
from genesis_lab.studies.optimize.report import trade_offs
from genesis_lab.studies.optimize.report.results import Results
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.report import curves, heat_maps
from scripts import (
    choice_records,
    doc_numbers,
    evidence,
    first_token_figure,
    frame_reference,
    memory_figures,
    recorded,
    sparse_figure,
    starting_points,
)

EVIDENCE = tuning_table.PACKAGED.with_name("evidence.json")
TABLE_RUNS = ("tune-table-27b", "tune-table-35b")


def table() -> list[tuning_table.Entry]:
    """Returns the entries of the packaged tuning table."""
    return [entry for name in TABLE_RUNS for entry in tables.entries(recorded.tuning(name))]


def figures() -> dict[str, Figure | None]:
    """Returns the figures of `figures/`, by their file names without a suffix."""
    attention_run = recorded.tuning("tune-attention")
    return {
        "optimize": trade_offs.draw(Results(recorded.optimize("optimize-27b"))),
        "quickstart": forest.draw(recorded.ablation("quickstart")),
        "sweep-drafts": sweep_plot.draw(recorded.ablation("sweep-drafts")),
        "turboquant-vs-bf16": forest.draw(recorded.ablation("turboquant-vs-bf16")),
        "tune-attention-grid": heat_maps.draw(attention_run),
        "tune-attention-times": curves.times(attention_run),
        "four-factors": factor_forest.draw(recorded.ablation("four-factors")),
        "cliff": memory_figures.cliffs(),
        "memory-mechanisms": memory_figures.mechanisms(),
        "int8-prefill": first_token_figure.draw(),
        "sparse-values": sparse_figure.draw(),
    }


def texts() -> dict[Path, str]:
    """Returns the text that each docs page and each generated experiment should have."""
    return (
        doc_numbers.pages()
        | starting_points.files()
        | {frame_reference.TARGET: frame_reference.page()}
    )


def main() -> None:
    # First, as the recommended experiments rest on them.
    EVIDENCE.write_text(json.dumps(evidence.by_patch(), indent=1) + "\n")
    records.PACKAGED.write_text(json.dumps(choice_records.content(), indent=1) + "\n")
    for file, text in texts().items():
        if not file.exists() or file.read_text(encoding="utf-8") != text:
            file.write_text(text, encoding="utf-8")
    tuning_table.write(tuning_table.PACKAGED, table())
    for name, figure in figures().items():
        assert figure, f"The run behind {name} has nothing to draw."
        style.save(figure, recorded.ROOT / "figures" / name)


if __name__ == "__main__":
    main()
