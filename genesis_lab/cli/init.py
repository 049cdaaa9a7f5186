"""`genesis-lab init`."""

import shlex
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from genesis_lab.report.literal import single_line


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Copy the notebooks and experiments into a folder. No file there is replaced."""
    from genesis_lab.shipped import copies

    outcomes = copies.copy_into(folder.expanduser())
    counts = Counter(outcomes.values())
    print(f"Files: {', '.join(f'{count} {outcome}' for outcome, count in counts.items())}.")
    if counts[copies.KEPT]:
        print("These differ from this release's. To get ours, move yours away and run this again:")
        kept = [file for file, outcome in outcomes.items() if outcome == copies.KEPT]
        for file in kept:
            print(f"  {single_line(str(file))}")
    if not find_spec("jupyterlab"):
        print("JupyterLab is not installed: pip install jupyterlab ipywidgets")
    command = ["jupyter", "lab", "--ip", "127.0.0.1", str(folder.expanduser().absolute())]
    print(f"Open them with: {shlex.join(command)}")
