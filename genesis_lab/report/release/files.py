"""Writes a release into a folder, and keeps the export that was there."""

import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from genesis_lab.errors import InputError
from genesis_lab.report import style
from genesis_lab.report.frames import csv_text
from genesis_lab.report.release import markdown, tables
from genesis_lab.report.release.chapter import Chapter
from genesis_lab.report.release.markdown import FIGURES

NOTES, NUMBERS = "notes.md", "numbers.csv"
# A relative link to a file that an export could overwrite, and not the end of a longer path or URL.
_FIGURE_LINK = re.compile(
    rf"(?<![\w./-])(?:\./)?{FIGURES}/(?P<name>[a-z0-9-]+\.(?:png|svg))(?![\w-]|\.\w)".encode()
)


def write(folder: Path, title: str, chapters: Sequence[Chapter]) -> Path | None:
    """Writes the notes, the numbers and the figures.

    The earlier export may have been edited, so it is kept under numbered names if any of its files
    would change. Returns the path of its notes then.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Rendered aside, so that a failure leaves the earlier export as it was.
        with tempfile.TemporaryDirectory(prefix=".release-", dir=folder) as temporary:
            staging = Path(temporary)
            names = _render(staging, title, chapters)
            replaced = [name for name in names if (folder / name).exists()]
            kept_notes = None
            if any(_differ(folder / name, staging / name) for name in replaced):
                kept_notes = _keep_export(folder, replaced)
            for name in names:
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.move(staging / name, folder / name)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None
    return kept_notes


def _render(folder: Path, title: str, chapters: Sequence[Chapter]) -> list[Path]:
    """Writes every file into an empty folder, and returns their relative paths."""
    for chapter in chapters:
        if chapter.figure:
            style.save(chapter.figure, folder / FIGURES / chapter.figure_stem)
    numbers = csv_text(tables.numbers(chapters), float_format="%.7g")
    (folder / NUMBERS).write_text(numbers, encoding="utf-8")
    (folder / NOTES).write_text(markdown.notes(title, chapters), encoding="utf-8")
    return [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]


def _differ(first: Path, second: Path) -> bool:
    return first.read_bytes() != second.read_bytes()


def _numbered(name: str, number: int) -> str:
    return f"{Path(name).stem}-{number}{Path(name).suffix}"


def _free_number(folder: Path) -> int:
    names = (NOTES, NUMBERS, FIGURES)
    return next(
        number
        for number in itertools.count(1)
        if not any(os.path.lexists(folder / _numbered(name, number)) for name in names)
    )


def _keep_export(folder: Path, replaced: Sequence[Path]) -> Path | None:
    """Copies the export to notes-N.md, numbers-N.csv and figures-N/, and returns the first.

    The figures are those about to be replaced, and those that the notes link to, which a later
    export may replace. Any other file in `figures/` is left alone.
    """
    number = _free_number(folder)
    kept_figures = folder / _numbered(FIGURES, number)
    has_notes = (folder / NOTES).exists()
    # As bytes, so that an editor's encoding and line ends survive.
    notes = (folder / NOTES).read_bytes() if has_notes else b""

    stems = {name.stem for name in replaced if name.parent.name == FIGURES}
    stems |= {Path(link["name"].decode()).stem for link in _FIGURE_LINK.finditer(notes)}
    for stem, suffix in itertools.product(stems, ("png", "svg")):
        figure = folder / FIGURES / f"{stem}.{suffix}"
        if figure.is_file():
            kept_figures.mkdir(exist_ok=True)
            shutil.copyfile(figure, kept_figures / figure.name)

    if (folder / NUMBERS).exists():
        shutil.copyfile(folder / NUMBERS, folder / _numbered(NUMBERS, number))
    if not has_notes:
        return None
    kept_notes = folder / _numbered(NOTES, number)
    kept_notes.write_bytes(_FIGURE_LINK.sub(rf"{kept_figures.name}/\g<name>".encode(), notes))
    return kept_notes
