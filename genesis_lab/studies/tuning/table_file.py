"""The `table.json` in a run's folder: its winners, as a table that a server can read."""

import os
from pathlib import Path

from genesis_lab.catalogue import tuning_table
from genesis_lab.errors import InputError
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.folder import TuningRun


def path(run: TuningRun) -> Path:
    return run.folder / "table.json"


def write(run: TuningRun) -> None:
    """Writes the winners so far. Does nothing if there are none, or the folder is read-only."""
    entries = tables.entries(run)
    if not entries or not os.access(run.folder, os.W_OK):
        return
    try:
        tuning_table.write(path(run), entries)
    except OSError as error:
        raise InputError(
            f"cannot write {path(run)}: {error.strerror}. The run is saved, and running it again "
            "writes the table."
        ) from None
