"""Measures or replays a run of any study, as a notebook's parameters say."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError, unknown
from genesis_lab.report.sections import Origin, Sections
from genesis_lab.runs import executor, loader, paths
from genesis_lab.runs import folder as folders
from genesis_lab.runs.experiment import Experiment
from genesis_lab.runs.run import Run
from genesis_lab.studies import registry
from genesis_lab.studies.frames import frames_of

Source = loader.Source | None
Folder = str | Path | None


def _is_given(experiment: Source) -> bool:
    return experiment not in (None, "")


def _experiment_and_folder(
    source: Source, out: Folder, study_name: str | None, overrides: Mapping[str, Any]
) -> tuple[Experiment, Path]:
    """Without a source, the experiment is that of the run in `out`, or the study's default."""
    folder = paths.existing_or_given(out) if out else None
    if not _is_given(source) and folder and folders.exists(folder):
        recorded = registry.open_run(folder, study_name).experiment
        return type(recorded).from_keys(recorded.saved_keys(), **overrides), folder
    if not _is_given(source):
        study_name = study_name or registry.study_name({})
        source = registry.find_study(study_name).default_experiment
    if source is None:
        assert study_name
        experiment = registry.experiment_type(study_name).from_keys({}, **overrides)
    else:
        experiment = registry.load_experiment(source, study_name, **overrides)
    has_a_file = source is not None and not isinstance(source, Mapping)
    name = Path(str(source)).stem if has_a_file else experiment.default_folder_name
    return experiment, folder or paths.existing_or_given(Path("runs", name))


def preview(source: Source, out: Folder, **overrides: Any) -> list[str]:
    """Returns what measuring would cost, and writes nothing."""
    experiment, folder = _experiment_and_folder(source, out, None, overrides)
    search = registry.find_study(experiment.study).search
    return search.preview(experiment, executor.reopen(search, experiment, folder))


def _measure(
    source: Source,
    out: Folder,
    study_name: str | None,
    budget_minutes: float | None,
    overrides: Mapping[str, Any],
) -> Any:
    experiment, folder = _experiment_and_folder(source, out, study_name, overrides)
    search = registry.find_study(experiment.study).search
    overridden = {key for key, value in overrides.items() if value is not None}
    if not folders.exists(folder):
        search.check_overrides(experiment, overridden)

    def announce(run: Run[Any]) -> None:
        print(*search.preview(experiment, run), sep="\n", flush=True)

    return executor.execute(search, experiment, folder, budget_minutes, announce)


def measure(
    experiment: Source, out: Folder, budget_minutes: float | None = None, **overrides: Any
) -> Any:
    """Measures an experiment of any study into `out`, and returns the run."""
    return _measure(experiment, out, None, budget_minutes, overrides)


def _figures_folder(run: Run[Any]) -> Path | None:
    return run.folder / "figures" if os.access(run.folder, os.W_OK) else None


def sections_of_measured(run: Run[Any], **report_parameters: Any) -> Sections[Any]:
    origin = Origin(
        f"Measured into the run folder {paths.display_name(run.folder)}",
        was_measured=True,
        figures=_figures_folder(run),
        why_nothing_measured=registry.study_of(run).search.why_nothing_measured(run),
    )
    return _sections(run, origin, report_parameters)


def _sections(run: Run[Any], origin: Origin, report_parameters: Mapping[str, Any]) -> Sections[Any]:
    frames = frames_of([run], origin.label)
    return registry.study_of(run).sections(run, origin, frames, **report_parameters)


def _replay_origin(run: Run[Any], out: Folder) -> Origin:
    name = paths.display_name(run.folder)
    if not paths.is_recording(run.folder):
        return Origin(f"Replayed from the run folder {name}", figures=_figures_folder(run))
    # Nothing is written into the installed package, unless its path was spelt out.
    was_spelt_out = out is not None and paths.existing_or_given(out) == run.folder
    return Origin(
        f"A recording that ships with genesis-lab, not measured here: data/{name}",
        figures=_figures_folder(run) if was_spelt_out else None,
    )


def study(
    name: str,
    experiment: Source = None,
    out: Folder = None,
    *,
    budget_minutes: float | None = None,
    **parameters: Any,
) -> Any:
    """Measures `experiment` into `out`, resuming what is there, and returns the run's sections.

    With nothing that asks for a measurement, it replays the run in `out` and starts nothing.
    Without `out` as well, that is the study's recording.
    """
    declared = registry.find_study(name)
    for parameter in parameters.keys() - set(declared.notebook_parameters):
        raise unknown("notebook parameter", parameter, declared.notebook_parameters)
    overrides = {key: parameters.get(key) for key in declared.parameters}
    replay_overrides = {key: parameters.get(key) for key in declared.replay_parameters}
    report_parameters = {
        key: None if parameters.get(key) is None else parse(parameters[key])
        for key, parse in declared.report_parameters.items()
    }

    is_overridden = any(value is not None for value in (*overrides.values(), budget_minutes))
    if _is_given(experiment) or is_overridden:
        run = _measure(experiment, out, name, budget_minutes, overrides | replay_overrides)
        return sections_of_measured(run, **report_parameters)
    folder = paths.find_run(out) if out else declared.recording
    if folder is None:
        raise InputError(f"{name} has no recording to show. Set `experiment` or `out`.")
    run = registry.open_run(folder, name, **replay_overrides)
    return _sections(run, _replay_origin(run, out or None), report_parameters)
