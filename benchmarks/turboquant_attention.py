"""One attention layer: our kernel beside stock's, FlashAttention on a BF16 cache, and the floor.

    python benchmarks/turboquant_attention.py data/kernel-benchmark.json

Ours is launched as a server would launch it, from the tuning tables. Its time includes the query's
rotation and the merge of splits. The timing is the tuner's: see docs/tuning.md.
"""

import functools
import itertools
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from record import write_record

from genesis_lab.catalogue.kernel import Rival, Settings
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.overlay import tuned
from genesis_lab.patches.attention.turboquant.decode_grid import TurboQuantAttention
from genesis_lab.server import models
from genesis_lab.studies.tuning.workers import checking, tasks, timing

MODELS = ("synthetic:qwen3.6-27b", "synthetic:qwen3.6-35b")
# (context, streams)
LONG = [(4096, 1), (32768, 1), (131072, 1)]
OTHERS = [(128, 1), (128, 4), (128, 32), (512, 1), (1024, 8), (4096, 32)]
ROUNDS = 7


class Case(NamedTuple):
    """One measurement. The fields are keys of the record."""

    model: str
    preset: str
    rows: int
    context: int
    streams: int


def cases() -> Iterator[Case]:
    for model, preset in itertools.product(MODELS, TurboQuantAttention.formats):
        for rows, batches in ((1, LONG + OTHERS), (4, LONG + OTHERS), (8, [(128, 1), (32768, 1)])):
            for context, streams in batches:
                yield Case(model, preset, rows, context, streams)


def tuned_kernel(case: Case) -> tuple[TurboQuantAttention, Settings]:
    """Returns the kernel with this case's inputs, and the settings that a server would use."""
    (sizes,) = TurboQuantAttention.shapes(ModelShape(models.config(case.model)))
    shape = {"format": case.preset, **sizes, "rows": case.rows}
    kernel = TurboQuantAttention(shape, case.context, "cuda", case.streams)
    return kernel, kernel.default() | tuned.settings(kernel.name, **shape)


def compare(case: Case) -> dict[str, Any]:
    """Returns the median time of each implementation, and the error of ours."""
    torch.manual_seed(0)
    kernel, settings = tuned_kernel(case)
    run_ours = functools.partial(kernel.run, settings=settings)
    rivals = {
        "ours_us": Rival(kernel.draw, run_ours, kernel.bytes_read()),
        "stock_us": kernel.stock(),
        "flash_bf16_us": kernel.flash_attention(),
    }
    inputs = {
        name: timing.rotating_inputs(rival.draw, rival.bytes_read) for name, rival in rivals.items()
    }
    replays = [timing.GraphReplay(rival.run, inputs[name]) for name, rival in rivals.items()]
    times = map(statistics.median, timing.time_interleaved(replays, ROUNDS))
    error = checking.worst_row_error(replays[0].output, kernel.reference(None))
    return {
        **case._asdict(),
        **dict(zip(rivals, times, strict=True)),
        "bytes": kernel.bytes_read(),
        "error": float(f"{error:.3g}"),
        "settings": settings,
    }


def main(target: Path) -> None:
    tuned.load(os.environ)
    card = tasks.describe_gpu()
    results = []
    for case in cases():
        results.append(compare(case))
        print(*list(results[-1].values())[:-1], sep="\t")
    write_record(target, results, card=card)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
