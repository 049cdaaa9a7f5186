"""A run's measurements as tidy DataFrames, each with documented columns."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from genesis_lab.errors import InputError, unknown
from genesis_lab.files import write_atomically
from genesis_lab.report import blocks
from genesis_lab.report.literal import escape_spreadsheet_cell
from genesis_lab.runs.folder import reporting_damage
from genesis_lab.runs.run import Run

TEXT, NUMBER, COUNT, FLAG = "str", "float64", "Int64", "boolean"


@dataclass(frozen=True)
class Column:
    name: str
    dtype: str
    meaning: str
    unit: str = ""


@dataclass(frozen=True)
class FrameSpec:
    """One frame of a study. `build` returns rows or a frame, with at least these columns."""

    name: str
    # What one row stands for.
    row: str
    columns: Sequence[Column]
    build: Callable[[Any], pd.DataFrame | Iterable[Mapping[str, Any]]]


@dataclass(frozen=True)
class FrameSource:
    run: Run[Any]
    # These two fill the columns that every frame starts with.
    name: str
    rig: str
    specs: Sequence[FrameSpec]


COMMON_COLUMNS = (
    Column("run", TEXT, "The run folder's name, with its parents if another run has the same."),
    Column("rig", TEXT, "The GPUs, or else the CPU, that the run was measured on."),
)


def _typed(column: pd.Series, dtype: str) -> pd.Series:
    if dtype == TEXT:
        # Before pandas 3, `astype` would write a missing value as text.
        return column.astype(TEXT).where(column.notna())
    return column.astype(dtype)


def typed_frame(rows: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    """Returns exactly these columns with their types. One that the rows lack is missing."""
    rows = rows.reset_index(drop=True).reindex(columns=[column.name for column in columns])
    return pd.DataFrame(
        {column.name: _typed(rows[column.name], column.dtype) for column in columns}
    )


class DocumentedFrames(Mapping[str, pd.DataFrame]):
    """Tidy DataFrames by name. Each look-up gives a new copy, which is yours to change."""

    # Every frame starts with these.
    _common_columns: Sequence[Column] = ()

    def __init__(self, specs: Iterable[FrameSpec], origin: str = "") -> None:
        self._origin = origin
        # Two studies may each have a frame of one name.
        self._specs: dict[str, list[FrameSpec]] = {}
        for spec in specs:
            self._specs.setdefault(spec.name, []).append(spec)

    @abstractmethod
    def _build(self, name: str) -> pd.DataFrame: ...

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._specs:
            raise KeyError(str(unknown("frame", str(name), self._specs)))
        return self._build(name)

    def __contains__(self, name: object) -> bool:
        return name in self._specs

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def describe(self, name: str | None = None) -> pd.DataFrame:
        """Returns the unit and meaning of each column of one frame, or of every frame."""
        if name is not None and name not in self._specs:
            raise unknown("frame", str(name), self._specs)
        rows = [
            (spec.name, column.name, column.unit, column.meaning)
            for frame in (self._specs if name is None else [name])
            for spec in self._specs[frame]
            for column in (*self._common_columns, *spec.columns)
        ]
        described = pd.DataFrame(rows, columns=["frame", "column", "unit", "meaning"])
        return described.drop_duplicates(["frame", "column"], ignore_index=True)

    def _overview(self) -> blocks.Block:
        rows = []
        for name, specs in self._specs.items():
            columns = self.describe(name)["column"][len(self._common_columns) :]
            rows.append((name, specs[0].row, ", ".join(columns)))
        common = " and ".join(column.name for column in self._common_columns)
        heading = f"columns, after {common}" if common else "columns"
        table = pd.DataFrame(rows, columns=["frame", "one row is", heading])
        return blocks.with_origin(blocks.table(table), self._origin)

    def __repr__(self) -> str:
        return repr(self._overview())

    def _repr_html_(self) -> str:
        return self._overview()._repr_html_()


class Frames(DocumentedFrames):
    """The frames of some runs. Those of the same name are concatenated."""

    _common_columns = COMMON_COLUMNS

    def __init__(self, sources: Sequence[FrameSource], origin: str = "") -> None:
        self._parts = [(source, spec) for source in sources for spec in source.specs]
        super().__init__((spec for _, spec in self._parts), origin)

    def _build(self, name: str) -> pd.DataFrame:
        frames = []
        for source, spec in self._parts:
            if spec.name == name:
                with reporting_damage(source.run.folder):
                    rows = pd.DataFrame(spec.build(source.run))
                    rows = rows.assign(run=source.name, rig=source.rig)
                    frames.append(typed_frame(rows, [*COMMON_COLUMNS, *spec.columns]))
        return pd.concat(frames, ignore_index=True)


def csv_text(frame: pd.DataFrame, float_format: str | None = None) -> str:
    """Returns CSV in which a spreadsheet finds no formula. Excel reads UTF-8 only after a BOM."""
    cells = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        cells[name] = frame[name].map(
            lambda cell: escape_spreadsheet_cell(cell) if isinstance(cell, str) else cell
        )
    return "\ufeff" + str(cells.to_csv(index=False, float_format=float_format))


def write_csv_files(frames: Frames, folder: Path) -> list[Path]:
    """Writes each frame, and `columns.csv` to explain them. No other content is overwritten."""
    tables = {**frames, "columns": frames.describe()}
    texts = {folder / f"{name}.csv": csv_text(table) for name, table in tables.items()}
    try:
        for path, text in texts.items():
            if path.exists() and path.read_bytes() != text.encode():
                raise InputError(f"{path} exists and differs. Name another folder, or remove it.")
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            write_atomically(path, text)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None
    return list(texts)
