"""`genesis-lab frames`."""

from pathlib import Path
from typing import Annotated

import typer

from genesis_lab.report.literal import single_line


def frames(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Run folders, folders of runs, or recordings."),
    ],
    out: Annotated[Path, typer.Option(help="The folder for the CSV files.")] = Path("frames"),
) -> None:
    """Write the measurements of any runs as CSV: one file per frame, and columns.csv for units."""
    from genesis_lab.analysis import load_frames
    from genesis_lab.report.frames import write_csv_files

    for file in write_csv_files(load_frames(runs), out.expanduser()):
        print(single_line(f"Wrote {file}"))
