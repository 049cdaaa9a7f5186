"""Opens a run folder, whichever study it is of."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.files import read_json
from genesis_lab.runs import folder as server_folder
from genesis_lab.runs import loader
from genesis_lab.studies.ablation import blame
from genesis_lab.studies.cliff.experiment import CliffExperiment
from genesis_lab.studies.tuning import folder as tuning_folder

AnyRun = server_folder.Run[Any] | tuning_folder.TuningRun
MAX_HEADER_BYTES = 16 * 2**20


def study_of(run: AnyRun) -> str:
    return "tuning" if isinstance(run, tuning_folder.TuningRun) else str(run.experiment.study)


@contextlib.contextmanager
def blamed_on(*folders: Path) -> Iterator[None]:
    """A trial's result is read only when it is needed, so damage to it shows late."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        places = " or ".join(map(str, folders))
        raise InputError(f"a record in {places} is damaged ({error!r:.80}).") from None


def _opened(folder: Path) -> AnyRun:
    try:
        header = read_json(folder / "run.json", MAX_HEADER_BYTES)
    except InputError as error:
        raise InputError(f"{folder / 'run.json'}: {error}") from None
    keys = header.get("experiment") if isinstance(header, dict) else None
    # The study's own reader says what is wrong with any other header.
    study = loader.study_of(keys if isinstance(keys, dict) else {})
    if study == "tuning":
        return tuning_folder.open_run(folder)
    if study == "cliff":
        return server_folder.open_as(CliffExperiment, folder)
    return blame.with_its_arms(server_folder.open_run(folder))


def opened(folder: Path) -> AnyRun:
    """Its errors name the folder, since a caller opens several."""
    if not server_folder.exists(folder):
        inner = sorted(folder.glob("*/run.json"))
        hint = f" A run lies inside it: {inner[0].parent}." if inner else ""
        raise InputError(f"{folder} holds no run: it has no run.json.{hint}")
    try:
        with blamed_on(folder):
            return _opened(folder)
    except InputError as error:
        raise InputError(error if str(folder) in str(error) else f"{folder}: {error}") from None
