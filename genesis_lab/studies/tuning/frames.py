"""A tuning run's measurements as tidy frames.

Knobs and a shape's sizes differ between kernels, so they are rows of long frames. That keeps the
columns the same for every run.
"""

from collections.abc import Iterator
from numbers import Real

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.report.frames import COUNT, FLAG, NUMBER, TEXT, Column, FrameSpec
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.folder import Candidate, TuningRun, settings_key
from genesis_lab.studies.tuning.report.findings import format_settings

Row = dict[str, object]

SHAPE = Column("shape", COUNT, "The shape's number within its run, from 1.")
CANDIDATE = Column("candidate", COUNT, "The candidate's number within its run, in the order tried.")
SETTINGS = Column("settings", TEXT, "Its launch settings, as in warps=4 stages=3.")
IS_DEFAULT = Column("is_default", FLAG, "Whether these are the settings used without a table.")
IS_WINNER = Column("is_winner", FLAG, "Whether these settings won the shape's final.")


def _number_or_none(value: object) -> object:
    """Someone else's kernel may have a knob or a shape key that is text."""
    return value if isinstance(value, Real) else None


def _candidate_columns(run: TuningRun) -> dict[tuple[int, str], Row]:
    """Returns the columns that identify each candidate, by its key."""
    winners = {result.shape: result.settings for result in tables.results(run)}
    return {
        key: {
            "shape": candidate.shape + 1,
            "candidate": number,
            "settings": format_settings(candidate.settings),
            "is_default": candidate.is_default,
            "is_winner": candidate.settings == winners.get(candidate.shape),
        }
        for number, (key, candidate) in enumerate(run.candidates.items(), 1)
    }


def _key(shape: int, settings: Settings) -> tuple[int, str]:
    return shape, settings_key(settings)


def _measurements(candidate: Candidate) -> Row:
    return {
        "outcome": candidate.outcome,
        "cause": candidate.cause,
        "time_us": candidate.microseconds,
        "relative_error": candidate.error,
        "registers": candidate.registers,
        "spill_bytes": candidate.spill_bytes,
        "shared_bytes": candidate.shared_bytes,
    }


def _candidate_rows(run: TuningRun) -> Iterator[Row]:
    context: Row = {"context_tokens": run.plan.screening_context}
    for key, columns in _candidate_columns(run).items():
        yield columns | context | _measurements(run.candidates[key])


def _knob_rows(run: TuningRun) -> Iterator[Row]:
    for key, columns in _candidate_columns(run).items():
        for knob, value in run.candidates[key].settings.items():
            yield columns | {"knob": knob, "value": _number_or_none(value)}


def _final_round_rows(run: TuningRun) -> Iterator[Row]:
    candidate_columns = _candidate_columns(run)
    for shape, final in run.finals.items():
        for finalist in final.finalists:
            columns: Row
            if finalist.settings is None:
                columns = {
                    "shape": shape + 1,
                    "rival": finalist.name,
                    "is_default": False,
                    "is_winner": False,
                }
            else:
                columns = candidate_columns[_key(shape, finalist.settings)]
            for context, bytes_read, times_us in zip(
                run.plan.contexts, finalist.bytes_read, finalist.microseconds, strict=True
            ):
                for round_number, time_us in enumerate(times_us, 1):
                    yield columns | {
                        "context_tokens": context,
                        "round": round_number,
                        "time_us": time_us,
                        "read_bytes": bytes_read,
                        "memory_floor_us": tables.memory_floor_us(run, bytes_read),
                    }


def _winner_rows(run: TuningRun) -> Iterator[Row]:
    candidate_columns = _candidate_columns(run)
    for result in tables.results(run):
        yield candidate_columns[_key(result.shape, result.settings)] | {
            "time_us": tables.geomean_us(result.winner),
            "default_time_us": tables.geomean_us(result.default) if result.default else None,
            "speedup": result.speedups().get(tables.DEFAULT),
        }


def _shape_rows(run: TuningRun) -> Iterator[Row]:
    for number, shape in enumerate(run.plan.shapes, 1):
        yield {
            "shape": number,
            "kernel": run.plan.kernel,
            "format": shape.get("format"),
            "rows": shape["rows"],
            "description": format_settings(shape),
        }


def _shape_size_rows(run: TuningRun) -> Iterator[Row]:
    for number, shape in enumerate(run.plan.shapes, 1):
        for dimension, size in shape.items():
            if _number_or_none(size) is not None:
                yield {"shape": number, "dimension": dimension, "size": size}


CANDIDATES = FrameSpec(
    "candidates",
    "one choice of launch settings at one shape, as it was screened",
    (
        SHAPE,
        CANDIDATE,
        SETTINGS,
        IS_DEFAULT,
        IS_WINNER,
        Column(
            "outcome",
            TEXT,
            "timed, dropped (right, but slow) or checked (right, with no GPU); or else wrong, "
            "too large, not compiled, hung or faulted.",
        ),
        Column("cause", TEXT, "Why it failed."),
        Column("context_tokens", COUNT, "The context that it was screened at, if any.", "tokens"),
        Column("time_us", NUMBER, "Time per call. A dropped one's may be of one replay.", "µs"),
        Column("relative_error", NUMBER, "The worst error of any row, against the reference."),
        Column("registers", COUNT, "Registers per thread, in the launch that needs most."),
        Column("spill_bytes", COUNT, "Spilled registers per thread, likewise.", "bytes"),
        Column("shared_bytes", COUNT, "Shared memory per block, likewise.", "bytes"),
    ),
    _candidate_rows,
)
CANDIDATE_KNOBS = FrameSpec(
    "candidate_knobs",
    "one knob of a candidate",
    (
        SHAPE,
        CANDIDATE,
        Column("knob", TEXT, "The knob's name."),
        Column("value", NUMBER, "Its value. True is 1 and false is 0, and text is left missing."),
    ),
    _knob_rows,
)
FINAL_ROUNDS = FrameSpec(
    "final_rounds",
    "one round of a finalist or a rival, at one context",
    (
        SHAPE,
        CANDIDATE,
        SETTINGS,
        Column("rival", TEXT, "The name of a rival, which has no candidate and no settings."),
        IS_DEFAULT,
        IS_WINNER,
        Column("context_tokens", COUNT, "The context, if the kernel has one.", "tokens"),
        Column("round", COUNT, "The round at this context, from 1."),
        Column("time_us", NUMBER, "Time per call.", "µs"),
        Column("read_bytes", COUNT, "The least that a call must read from memory.", "bytes"),
        Column("memory_floor_us", NUMBER, "Reading that at the speed of a large copy.", "µs"),
    ),
    _final_round_rows,
)
WINNERS = FrameSpec(
    "winners",
    "a shape whose final had a winner",
    (
        SHAPE,
        CANDIDATE,
        SETTINGS,
        IS_DEFAULT,
        Column(
            "time_us",
            NUMBER,
            "Time per call: the median of the rounds, as a geometric mean over the contexts.",
            "µs",
        ),
        Column("default_time_us", NUMBER, "The same for the default, unless it failed.", "µs"),
        Column("speedup", NUMBER, "The default's time over the winner's."),
    ),
    _winner_rows,
)
SHAPES = FrameSpec(
    "shapes",
    "a shape, on one tensor-parallel rank",
    (
        SHAPE,
        Column("kernel", TEXT, "The kernel's name."),
        Column("format", TEXT, "The cache preset or weight type, if the kernel has formats."),
        Column("rows", COUNT, "Rows per step."),
        Column("description", TEXT, "All its keys and values, as in heads=24 rows=1."),
    ),
    _shape_rows,
)
SHAPE_SIZES = FrameSpec(
    "shape_sizes",
    "one dimension of a shape",
    (
        SHAPE,
        Column("dimension", TEXT, "Its name, such as heads or rows."),
        Column("size", NUMBER, "Its size."),
    ),
    _shape_size_rows,
)
FRAMES = (CANDIDATES, CANDIDATE_KNOBS, FINAL_ROUNDS, WINNERS, SHAPES, SHAPE_SIZES)
