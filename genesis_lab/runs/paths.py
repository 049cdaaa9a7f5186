"""Finds the experiment file or run folder that a user means."""

import os
from collections.abc import Iterable
from pathlib import Path

from genesis_lab import shipped
from genesis_lab.errors import InputError, nearest
from genesis_lab.privacy import make_scrubber
from genesis_lab.runs import folder as folders

Places = str | Path | Iterable[str | Path] | None


def as_path(given: str | Path) -> Path:
    # papermill turns a folder named 2 into a number.
    return Path(str(given)).expanduser()


def _candidates(given: str | Path) -> list[Path]:
    """JupyterLab works in `notebooks/`, and the manual's paths start one folder above it."""
    path = as_path(given)
    if path.is_absolute() or Path.cwd().name != "notebooks":
        return [path]
    return [path, Path("..", path)]


def existing_or_given(given: str | Path) -> Path:
    """Returns the first place in which the path exists, or else the path as it was given."""
    candidates = _candidates(given)
    return next(filter(os.path.exists, candidates), candidates[0])


def _not_found(problem: str, given: str | Path, shipped_kind: str, known: list[str]) -> InputError:
    places = " and ".join(os.path.abspath(path) for path in _candidates(given))  # noqa: PTH100
    message = f"{problem} Looked at {places}, and among the shipped {shipped_kind}."
    if match := nearest(str(given), known, cutoff=0.6):
        message += f" The nearest match is {match!r}."
    return InputError(message)


def find_experiment(given: str | Path) -> Path:
    """Returns the file at that path, or the shipped experiment of that name."""
    path = existing_or_given(given)
    by_name = {file.stem: file for file in shipped.EXPERIMENTS.glob("*.yaml")}
    if path.is_file():
        return path
    if str(given).lower() in by_name:
        return by_name[str(given).lower()]
    if path.exists():
        return path
    siblings = [
        str(as_path(given).parent / file.name)
        for candidate in _candidates(given)
        for file in candidate.parent.glob("*.y*ml")
    ]
    problem = f"unknown experiment {str(given)!r}."
    raise _not_found(problem, given, "experiments", [*by_name, *siblings])


def _recordings() -> dict[str, Path]:
    return {header.parent.name: header.parent for header in shipped.DATA.glob("*/run.json")}


def find_run(given: str | Path) -> Path:
    """Returns the folder at that path, or the shipped recording of that name."""
    path = existing_or_given(given)
    if folders.exists(path):
        return path
    recordings = _recordings()
    if str(given).lower() in recordings:
        return recordings[str(given).lower()]
    if os.path.exists(path):  # noqa: PTH110
        return path
    problem = f"{given} holds no run: it does not exist."
    raise _not_found(problem, given, "recordings", list(recordings))


def _split_places(places: Places) -> list[str | Path]:
    if places is None:
        return []
    if isinstance(places, Iterable) and not isinstance(places, str):
        return list(places)
    # A folder's own name may have a comma.
    if existing_or_given(places).exists():
        return [places]
    return [word.strip() for word in str(places).split(",") if word.strip()]


def find_runs(places: Places) -> list[Path]:
    """Returns each run once. A place is a run, a recording's name, or a folder of runs."""
    runs = []
    for place in map(find_run, _split_places(places)):
        inner = [header.parent for header in sorted(place.glob("*/run.json"))]
        if folders.exists(place):
            runs.append(place)
        elif inner:
            runs += inner
        else:
            raise InputError(f"{place} is no run folder, and holds none.")
    return list(dict.fromkeys(run.resolve() for run in runs))


def is_recording(folder: Path) -> bool:
    return folder.resolve().parent == shipped.DATA.resolve()


def display_name(folder: Path) -> str:
    """Names a folder in a report, without the user's home or secrets."""
    if is_recording(folder) or folder.resolve() == Path.cwd():
        return folder.resolve().name
    return make_scrubber(os.environ)(str(folder))
