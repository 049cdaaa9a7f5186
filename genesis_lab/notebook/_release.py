"""What `release.ipynb` calls."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from genesis_lab import shipped
from genesis_lab.errors import unknown
from genesis_lab.report import blocks, style
from genesis_lab.report.blocks import Block, paragraph
from genesis_lab.report.release import files, markdown, tables
from genesis_lab.report.release.chapter import Chapter
from genesis_lab.report.style import Picture
from genesis_lab.runs import paths
from genesis_lab.studies.release import ReleaseContents, describe_origin, read_release

DEFAULT_RUNS = (shipped.RECORDED_QUICKSTART, shipped.RECORDED_FULL_CONTEXT, shipped.RECORDED_TUNING)


class Gallery(Mapping[str, Picture]):
    """The pictures of a release, by the name of their run. A notebook shows them all."""

    def __init__(self, chapters: Sequence[Chapter]) -> None:
        self._pictures: dict[str, Picture] = {}
        self._runs = [chapter.name for chapter in chapters]
        self.parts: list[Block | Picture] = []
        for chapter in chapters:
            origin = describe_origin([chapter.folder])
            self.parts.append(paragraph(chapter.name, "h3"))
            if chapter.figure:
                style.add_footer_line(chapter.figure, origin)
                self._pictures[chapter.name] = Picture(chapter.figure, origin)
                self.parts.append(self._pictures[chapter.name])
            else:
                nothing = blocks.nothing_to_show("It has nothing to draw.")
                self.parts.append(blocks.with_origin(nothing, origin))

    def __getitem__(self, run: str) -> Picture:
        if run in self._pictures:
            return self._pictures[run]
        if run in self._runs:
            raise KeyError(f"the run {run} has nothing to draw.")
        raise KeyError(str(unknown("run", str(run), self._runs)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._pictures)

    def __len__(self) -> int:
        return len(self._pictures)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.parts))

    def _ipython_display_(self) -> None:
        from IPython import display

        display.display(*self.parts)  # type: ignore[no-untyped-call]


class Release:
    """The frames of several runs, and the sections of their notes."""

    def __init__(self, title: str, contents: ReleaseContents, export_status: Block) -> None:
        self._title = title
        self._chapters = contents.chapters
        self._origin = contents.origin
        self._export_status = export_status
        self.frames = contents.frames

    def __repr__(self) -> str:
        methods = "overview(), figures(), changes(), notes()"
        return f"{self._origin}\nIts numbers: frames. Its report: {methods}."

    def overview(self) -> Block:
        """Returns each run's finding, and the headline of its comparison."""
        block = paragraph(self._title, "h3") + blocks.table(tables.findings(self._chapters))
        return blocks.with_origin(block, self._origin)

    def figures(self) -> Gallery:
        """Returns each run's picture. `figures()[run].figure` is its Matplotlib figure."""
        return self._gallery

    @cached_property
    def _gallery(self) -> Gallery:
        # Built once, since it adds a footer to each figure.
        return Gallery(self._chapters)

    def changes(self) -> Block:
        """Returns every comparison, and the reasons for which any runs were not compared."""
        reasons = tables.not_compared(self._chapters)
        if_empty = "Nothing was compared."
        if not reasons:
            if_empty += " `previous` names the earlier runs."
        block = blocks.table(tables.changes(self._chapters), if_empty)
        for reason in reasons:
            block += paragraph(reason)
        return blocks.with_origin(block, self._origin)

    def notes(self) -> Block:
        """Returns the text of `notes.md`, and says where it was saved."""
        text = paragraph(markdown.notes(self._title, self._chapters), "pre")
        return blocks.with_origin(self._export_status + text, self._origin)


def _export(out: str | Path | None, title: str, chapters: Sequence[Chapter]) -> Block:
    """Writes the release into `out`, if that is set, and returns a line that says so."""
    file_names = f"{files.NOTES}, {files.NUMBERS} and {markdown.FIGURES}/"
    if out is None:
        return blocks.hint(f"Set `out` to save {file_names}.")
    folder = paths.existing_or_given(out)
    kept_notes = files.write(folder, title, chapters)
    status = f"{paths.display_name(folder.resolve())} now holds {file_names}."
    if kept_notes:
        status += f" The earlier notes are kept as {kept_notes.name}."
    return paragraph(status)


def release(
    runs: paths.Places = None,
    out: str | Path | None = None,
    *,
    previous: paths.Places = None,
    title: str | None = None,
) -> Release:
    """Reads `runs`, or else three recordings, and boots nothing. It writes only into `out`."""
    folders = paths.find_runs(runs) or paths.find_runs(DEFAULT_RUNS)
    contents = read_release(folders, paths.find_runs(previous))
    # papermill turns a title such as 1.0 into a number.
    heading = "Release notes" if title is None else str(title)
    return Release(heading, contents, _export(out, heading, contents.chapters))
