"""Finds the runs of a release, and sets each beside its forerunner."""

import re
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.report import comparison
from genesis_lab.report.changes import Change, Incomparable
from genesis_lab.report.release.chapter import Chapter
from genesis_lab.runs import paths
from genesis_lab.runs.folder import reporting_damage
from genesis_lab.runs.run import Run
from genesis_lab.studies import comparing, registry

MAX_STEM = 80


def _since(earlier: Path | None, run: Run[Any]) -> tuple[list[Change], list[str]]:
    if not earlier:
        return [], ["No earlier run has this name."]
    before = registry.open_run(earlier)
    try:
        found = comparing.between(before, run)
    except Incomparable as error:
        return [], [f"Not compared: {error}"]
    return found, [f"{comparison.headline(found)}.", *comparing.notes(before, run, found)]


def chapters(places: paths.Places, earlier_places: paths.Places) -> list[Chapter]:
    """Each place is a run or a folder of runs. Runs pair by name, unless each side has one."""
    folders, earlier = paths.find_runs(places), paths.find_runs(earlier_places)
    forerunners = {folder.name: folder for folder in earlier}
    if len(forerunners) < len(earlier):
        raise InputError("two of the previous runs have the same name.")
    if len(folders) == len(earlier) == 1:
        forerunners = {folders[0].name: earlier[0]}
    found: list[Chapter] = []
    for folder in folders:
        stem = re.sub(r"[^a-z0-9]+", "-", folder.name.lower())[:MAX_STEM].strip("-") or "run"
        while any(stem == chapter.stem for chapter in found):
            stem += f"-{len(found) + 1}"
        run = registry.open_run(folder)
        compared = _since(forerunners.get(folder.name), run) if earlier else ([], [])
        with reporting_damage(folder):
            summary = registry.study_of(run).summarise(run)
        found.append(Chapter(folder.name, stem, summary, *compared))
    return found
