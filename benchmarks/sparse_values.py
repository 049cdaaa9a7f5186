"""Error against speed when values are skipped, on a real model's activations.

    python benchmarks/sparse_values.py data/sparse-values.json [ACTIVATIONS]

It reads the file ACTIVATIONS, or else runs the model on the CPU and saves them there. Each layer is
timed as a batch of streams that end at different places in the same text. The 27B's shape, on a
random cache, gives the two ends: a threshold of 0, and one of 1.
"""

import functools
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import activations
import torch
from record import write_record
from turboquant_attention import MODELS, work_of

from genesis_kernels.turboquant import attention, reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.overlay import tuned
from genesis_lab.server import models
from genesis_lab.studies.tuning.workers import timing

PRESET, TOKENS, LAYERS, STREAMS, MOST_ROWS = "turboquant_3bit_nc", 8192, 8, 32, 4
THRESHOLDS = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
Attend = Callable[..., torch.Tensor]


def real_layer(
    queries: torch.Tensor, slots: torch.Tensor, centroids: torch.Tensor, rows: int
) -> tuple[Attend, torch.Tensor]:
    size, centroids = queries.shape[-1], centroids.cuda()
    layout = SlotLayout.of(PRESET, size)
    cache = reference.to_pages(slots.cuda(), layout, centroids).repeat(STREAMS, 1, 1, 1)
    stream = torch.arange(STREAMS + 1, dtype=torch.int32, device="cuda")
    table = torch.arange(len(cache), dtype=torch.int32, device="cuda").view(STREAMS, -1)
    query = queries.cuda().unflatten(0, (STREAMS, MOST_ROWS))[:, -rows:].flatten(0, 1).contiguous()
    starts, lengths = rows * stream, TOKENS - MOST_ROWS * (STREAMS - stream[1:])
    known: Any = {"layout": layout, "centroids": centroids, "max_query_length": rows}
    known["scale"] = size**-0.5

    def attend(pages: torch.Tensor, **extra: Any) -> torch.Tensor:
        return attention.paged_attention(query, pages, table, starts, lengths, **known, **extra)

    return attend, cache


def the_27b(rows: int) -> tuple[Attend, torch.Tensor]:
    work, settings = work_of(MODELS[0], PRESET, rows, 131072, 1)
    known = {"max_query_length": rows, "launch": attention.LaunchConfig(**settings)}
    return functools.partial(work.call, attention.paged_attention, **known), work.draw()


def sweep(attend: Attend, cache: torch.Tensor, thresholds: Any) -> Iterator[dict[str, float]]:
    inputs = timing.rotation(cache.clone, cache.nbytes)
    rules = [attention.Sparsity(attention.TileCounts(cache.device), t) for t in thresholds]
    dense, *sparse = replays = [
        timing.Replay(functools.partial(attend, sparsity=rule), inputs) for rule in (None, *rules)
    ]
    dense_us, *times = map(statistics.median, timing.interleaved(replays, 9))
    exact = dense.output.double()
    for rule, replay, time in zip(rules, sparse, times, strict=True):
        seen, skipped = rule.counts.on_device.tolist()
        yield {
            "threshold": rule.threshold,
            "skipped": round(skipped / seen, 4),
            "error": float(f"{(replay.output - exact).norm() / exact.norm():.3g}"),
            "dense_us": dense_us,
            "sparse_us": time,
        }


def main(target: Path, saved: Path = Path("runs", "activations.pt")) -> None:
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        read = activations.capture(models.DEFAULT, PRESET, TOKENS, LAYERS, STREAMS * MOST_ROWS)
        torch.save(read, saved)
    tuned.load(os.environ)
    read, results = torch.load(saved), []
    for rows in (1, MOST_ROWS):
        for layer, (queries, slots) in read["layers"].items():
            points = sweep(*real_layer(queries, slots, read["centroids"], rows), THRESHOLDS)
            results += [{"model": read["model"], "layer": layer, "rows": rows} | p for p in points]
        results += [{"model": MODELS[0], "rows": rows} | p for p in sweep(*the_27b(rows), (0, 1))]
    write_record(target, results, preset=PRESET, tokens=TOKENS, streams=STREAMS)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
