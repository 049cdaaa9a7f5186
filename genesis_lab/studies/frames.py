"""Puts the frames of any runs together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.report.frames import TEXT, Column, Frames, FrameSource, FrameSpec
from genesis_lab.runs import paths
from genesis_lab.runs.folder import reporting_damage
from genesis_lab.runs.run import Run
from genesis_lab.studies import registry


def _run_rows(run: Run[Any]) -> list[dict[str, Any]]:
    libraries = run.rig["libraries"]
    row = {
        "study": run.experiment.study,
        "title": run.experiment.title,
        "model": getattr(run.experiment, "model", None),
        "created": run.created,
        "commit": run.commit,
        "driver": run.rig.get("driver"),
        "caveats": "; ".join(registry.study_of(run).caveats(run)),
    }
    return [row | {name: libraries.get(name) for name in ("vllm", "torch", "triton")}]


RUNS = FrameSpec(
    "runs",
    "a run",
    (
        Column("study", TEXT, "The study that it is of."),
        Column("title", TEXT, "The experiment's title."),
        Column("model", TEXT, "The experiment's model."),
        Column("created", TEXT, "When the run began, in ISO 8601."),
        Column("commit", TEXT, "The commit of genesis-lab that began it."),
        Column("driver", TEXT, "The version of NVIDIA's driver."),
        Column("vllm", TEXT, "The version of vLLM."),
        Column("torch", TEXT, "The version of torch."),
        Column("triton", TEXT, "The version of Triton."),
        Column("caveats", TEXT, "What was not real about it, such as dummy weights."),
    ),
    _run_rows,
)


def _distinct_names(folders: Sequence[Path]) -> list[str]:
    """Names each folder by as few of its path's last parts as tell it from the others."""
    parts = [folder.resolve().parts for folder in folders]
    names = []
    for own in parts:
        depth = 1
        while depth < len(own) and sum(other[-depth:] == own[-depth:] for other in parts) > 1:
            depth += 1
        names.append("/".join(own[-depth:]))
    return names


def frame_sources(runs: Sequence[Run[Any]]) -> list[FrameSource]:
    sources = []
    for run, name in zip(runs, _distinct_names([run.folder for run in runs]), strict=True):
        study = registry.study_of(run)
        with reporting_damage(run.folder):
            sources.append(FrameSource(run, name, study.hardware(run), (*study.frames, RUNS)))
    return sources


def frames_of(runs: Sequence[Run[Any]], origin: str = "") -> Frames:
    return Frames(frame_sources(runs), origin)


def load_frames(runs: paths.Places) -> Frames:
    """Loads several runs, of any study and rig, into the same frames.

    `runs` is a run folder, a shipped recording's name, a folder of runs, or a list of those. The
    columns `run` and `rig` tell their rows apart.
    """
    folders = paths.find_runs(runs)
    if not folders:
        raise InputError("name at least one run.")
    return frames_of([registry.open_run(folder) for folder in folders])
