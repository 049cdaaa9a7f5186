"""Finds the runs of a release, and sets each beside its forerunner."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure

from genesis_lab.errors import InputError
from genesis_lab.report import comparison
from genesis_lab.report.changes import Change, Incomparable
from genesis_lab.report.release import summary
from genesis_lab.runs import folder as run_folder
from genesis_lab.studies import any_run
from genesis_lab.studies import comparing as changes

MAX_STEM = 80


@dataclass(frozen=True)
class Chapter:
    name: str
    # Of its figure's files: unique, and safe in a path and in a link.
    stem: str
    summary: summary.Summary
    changes: Sequence[Change] = ()
    # The comparison's verdict and then its notes, or why there is none.
    since: Sequence[str] = ()

    @cached_property
    def figure(self) -> Figure | None:
        return self.summary.draw()


def _run_folders(places: Sequence[Path]) -> list[Path]:
    found = []
    for place in places:
        inner = [header.parent for header in sorted(place.glob("*/run.json"))]
        if not (inner or run_folder.exists(place)):
            raise InputError(f"{place} is no run folder, and holds none.")
        found += [place] if run_folder.exists(place) else inner
    return list(dict.fromkeys(folder.resolve() for folder in found))


def _since(earlier: Path | None, run: any_run.AnyRun) -> tuple[list[Change], list[str]]:
    if not earlier:
        return [], ["No earlier run has this name."]
    before = any_run.opened(earlier)
    try:
        found = changes.between(before, run)
    except Incomparable as error:
        return [], [f"Not compared: {error}"]
    return found, [f"{comparison.headline(found)}.", *comparison.notes(before, run, found)]


def chapters(places: Sequence[Path], earlier_places: Sequence[Path]) -> list[Chapter]:
    """Each place is a run or a folder of runs. Runs pair by name, unless each side has one."""
    folders, earlier = _run_folders(places), _run_folders(earlier_places)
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
        run = any_run.opened(folder)
        compared = _since(forerunners.get(folder.name), run) if earlier else ([], [])
        found.append(Chapter(folder.name, stem, summary.of(run), *compared))
    return found
