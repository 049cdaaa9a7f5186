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
from typing import Any

import torch
from record import write_record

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


def cells() -> Iterator[tuple[str, str, int, int, int]]:
    for model, preset in itertools.product(MODELS, TurboQuantAttention.formats):
        for rows, batches in ((1, LONG + OTHERS), (4, LONG + OTHERS), (8, [(128, 1), (32768, 1)])):
            for context, streams in batches:
                yield model, preset, rows, context, streams


def work_of(model: str, preset: str, rows: int, context: int, streams: int) -> Any:
    (sizes,) = TurboQuantAttention.shapes(ModelShape(models.config(model)))
    shape = {"format": preset, **sizes, "rows": rows}
    work = TurboQuantAttention(shape, context, "cuda", streams)
    return work, work.default() | tuned.settings(work.name, **shape)


def compare(*cell: Any) -> dict[str, Any]:
    torch.manual_seed(0)
    work, settings = work_of(*cell)
    stock, flash = work.stock(), work.flash()
    entrants = {
        "ours_us": (functools.partial(work.run, settings=settings), work.draw, work.bytes_read()),
        "stock_us": (stock.run, stock.draw, stock.bytes_read),
        "flash_bf16_us": (flash.run, flash.draw, flash.bytes_read),
    }
    inputs = {name: timing.rotation(*entrant[1:]) for name, entrant in entrants.items()}
    replays = [timing.Replay(entrant[0], inputs[name]) for name, entrant in entrants.items()]
    times = map(statistics.median, timing.interleaved(replays, ROUNDS))
    error = checking.worst_row_error(replays[0].output, work.reference(None))
    return {
        **dict(zip(("model", "preset", "rows", "context", "streams"), cell, strict=True)),
        **dict(zip(entrants, times, strict=True)),
        "bytes": work.bytes_read(),
        "error": float(f"{error:.3g}"),
        "settings": settings,
    }


def main(target: Path) -> None:
    tuned.load(os.environ)
    card, results = tasks.describe_gpu(), []
    for cell in cells():
        results.append(compare(*cell))
        print(*list(results[-1].values())[:-1], sep="\t")
    write_record(target, results, card=card)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
