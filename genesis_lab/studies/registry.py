"""The only list of the studies. Other code asks it for a study, and never which one it has."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from genesis_lab.errors import InputError, unknown
from genesis_lab.runs import folder as folders
from genesis_lab.runs import loader
from genesis_lab.runs.experiment import Experiment
from genesis_lab.runs.run import Run
from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.schema import snake_case

if TYPE_CHECKING:
    from genesis_lab.studies.study import Study

# Each package has `experiment.EXPERIMENT`, which imports quickly, and `study.STUDY`, which needs
# pandas. The first is the study of an experiment that names none.
STUDIES = {
    "ablation": "genesis_lab.studies.ablation",
    "cliff": "genesis_lab.studies.cliff",
    "tuning": "genesis_lab.studies.tuning",
    "optimize": "genesis_lab.studies.optimize",
}


def _module(study: str, module: str) -> Any:
    if study not in STUDIES:
        raise InputError(f"study: {unknown('value', study[:40], STUDIES)}")
    return importlib.import_module(f"{STUDIES[study]}.{module}")


def experiment_type(study: str) -> type[Experiment]:
    declared: type[Experiment] = _module(study, "experiment").EXPERIMENT
    return declared


def find_study(name: str) -> "Study[Any]":
    declared: Study[Any] = _module(name, "study").STUDY
    return declared


def study_of(run: Run[Any]) -> "Study[Any]":
    return find_study(run.experiment.study)


def study_name(keys: Mapping[str, Any], default: str | None = None) -> str:
    """Returns the study that an experiment names, or else the one that its keys belong to."""
    by_name = {snake_case(key): value for key, value in keys.items()}
    if by_name.get("study"):
        name = str(by_name["study"]).strip().lower()
        experiment_type(name)
        return name
    implied = (name for name in STUDIES if experiment_type(name).IDENTIFYING_KEYS & by_name.keys())
    return next(implied, default or next(iter(STUDIES)))


def _require_study(actual: str, expected: str | None) -> None:
    if expected and actual != expected:
        raise InputError(f"its study is {actual}, not {expected}; {actual}.ipynb runs it.")


def load_experiment(source: loader.Source, study: str | None = None, /, **overrides: Any) -> Any:
    """Loads a file, a shipped name or a dict. If `study` is given, it must be of that study."""
    with loader.opened(source) as keys:
        name = study_name(keys, default=study)
        _require_study(name, study)
        return experiment_type(name).from_keys(keys, **overrides)


def load_server_experiment(source: loader.Source) -> ServerExperiment:
    """Loads an experiment for the servers that it describes."""
    experiment = load_experiment(source)
    if not isinstance(experiment, ServerExperiment):
        raise InputError(f"{source}: its study is {experiment.study}, which has no servers.")
    return experiment


def open_run(folder: Path, study: str | None = None, /, **overrides: Any) -> Any:
    """Opens a run for reading. If `study` is given, it must be of that study."""
    header = folders.read_header(folder)
    try:
        with folders.reporting_damage(folder):
            name = study_name(header["experiment"])
            _require_study(name, study)
            search = find_study(name).search
            experiment = search.experiment_type.from_header(header, **overrides)
            return search.for_analysis(search.read(folder, header, experiment))
    except InputError as error:
        # A caller may be opening several, so every error names its folder.
        raise InputError(error if str(folder) in str(error) else f"{folder}: {error}") from None
