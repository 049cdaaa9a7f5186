"""Opens the runs of a release, and compares each with its previous run."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.report.changes import Incomparable
from genesis_lab.report.frames import Frames
from genesis_lab.report.release import tables
from genesis_lab.report.release.chapter import Chapter, Comparison
from genesis_lab.runs import paths
from genesis_lab.runs.folder import reporting_damage
from genesis_lab.runs.run import Run
from genesis_lab.studies import comparing, registry
from genesis_lab.studies.frames import frame_sources

MAX_STEM_LENGTH = 80


@dataclass(frozen=True)
class ReleaseContents:
    chapters: Sequence[Chapter]
    frames: Frames
    # Names the folders of the runs and of the previous runs, and says which are recordings.
    origin: str


def describe_origin(folders: Sequence[Path]) -> str:
    """Returns a line that names the folders, and says which of them are shipped recordings."""
    recordings = [f"data/{folder.name}" for folder in folders if paths.is_recording(folder)]
    others = [paths.display_name(folder) for folder in folders if not paths.is_recording(folder)]
    parts = []
    if others:
        noun = "folder" if len(others) == 1 else "folders"
        parts.append(f"Read from the run {noun} {', '.join(others)}")
    if recordings:
        subject = "A recording that ships" if len(recordings) == 1 else "Recordings that ship"
        parts.append(f"{subject} with genesis-lab, not measured here: {', '.join(recordings)}")
    return ". ".join(parts)


def _figure_stem(folder: Path, taken: Collection[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", folder.name.lower())[:MAX_STEM_LENGTH].strip("-") or "run"
    while stem in taken:
        stem += f"-{len(taken) + 1}"
    return stem


def _compare(run: Run[Any], previous_folders: Sequence[Path]) -> Comparison:
    """Compares the run with the only previous run, or else with the one of its own name."""
    candidates = previous_folders
    if len(candidates) > 1:
        candidates = [folder for folder in previous_folders if folder.name == run.folder.name]
    if not candidates:
        raise Incomparable("no previous run has the same name.")
    before = registry.open_run(candidates[0])
    previous_study = before.experiment.study
    if previous_study != run.experiment.study:
        raise Incomparable(f"the previous run is of another study, {previous_study}.")
    changes = comparing.compare_runs(before, run)
    return Comparison(before.folder, changes, comparing.comparison_notes(before, run, changes))


def _with_comparison(chapter: Chapter, run: Run[Any], previous_folders: Sequence[Path]) -> Chapter:
    try:
        return replace(chapter, comparison=_compare(run, previous_folders))
    except Incomparable as error:
        return replace(chapter, not_compared_reason=str(error))


def read_release(folders: Sequence[Path], previous_folders: Sequence[Path]) -> ReleaseContents:
    """Returns a chapter per run folder, and the frames of them all."""
    if len({folder.name for folder in previous_folders}) < len(previous_folders):
        raise InputError("two of the previous runs have the same name.")
    runs = [registry.open_run(folder) for folder in folders]
    chapters: list[Chapter] = []
    sources = []
    for source in frame_sources(runs):
        run = source.run
        with reporting_damage(run.folder):
            summary = registry.study_of(run).summarise(run)
        stem = _figure_stem(run.folder, taken=[chapter.figure_stem for chapter in chapters])
        chapter = Chapter(source.name, run.folder, stem, summary)
        if previous_folders:
            chapter = _with_comparison(chapter, run, previous_folders)
        chapters.append(chapter)
        sources.append(replace(source, specs=(*source.specs, *tables.frame_specs(chapter))))

    origin = describe_origin(folders)
    if previous_folders:
        origin += f". Previous: {describe_origin(previous_folders)}"
    return ReleaseContents(chapters, Frames(sources, origin), origin)
