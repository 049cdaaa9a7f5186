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
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import activations
import torch
from record import write_record
from turboquant_attention import MODELS, Case, tuned_kernel

from genesis_kernels.attention.launch import LaunchConfig
from genesis_kernels.attention.sparsity import Sparsity, TileCounts
from genesis_kernels.turboquant import attention, reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.overlay import tuned
from genesis_lab.server import models
from genesis_lab.studies.tuning.workers import timing

PRESET = "turboquant_3bit_nc"
NUM_TOKENS = 8192
NUM_LAYERS = 8
NUM_REQS = 32
MAX_QUERY_LEN = 4
THRESHOLDS = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
Attend = Callable[..., torch.Tensor]


def real_layer(
    queries: torch.Tensor, slots: torch.Tensor, centroids: torch.Tensor, query_len: int
) -> tuple[Attend, torch.Tensor]:
    """Returns the attention call and the cache for a batch over one captured layer."""
    head_size = queries.shape[-1]
    centroids = centroids.cuda()
    layout = SlotLayout.from_preset(PRESET, head_size)
    kv_cache = reference.to_pages(slots.cuda(), layout, centroids).repeat(NUM_REQS, 1, 1, 1)
    request_index = torch.arange(NUM_REQS + 1, dtype=torch.int32, device="cuda")
    block_table = torch.arange(len(kv_cache), dtype=torch.int32, device="cuda").view(NUM_REQS, -1)
    query = (
        queries.cuda()
        .unflatten(0, (NUM_REQS, MAX_QUERY_LEN))[:, -query_len:]
        .flatten(0, 1)
        .contiguous()
    )
    query_start_loc = query_len * request_index
    seq_lens = NUM_TOKENS - MAX_QUERY_LEN * (NUM_REQS - request_index[1:])

    def attend(kv_cache: torch.Tensor, sparsity: Sparsity | None) -> torch.Tensor:
        return attention.paged_attention(
            query,
            kv_cache,
            block_table,
            query_start_loc,
            seq_lens,
            layout=layout,
            centroids=centroids,
            scale=head_size**-0.5,
            max_query_len=query_len,
            sparsity=sparsity,
        )

    return attend, kv_cache


def random_27b_layer(query_len: int) -> tuple[Attend, torch.Tensor]:
    """Returns the attention call and a random cache for one long request of the 27B's shape."""
    kernel, settings = tuned_kernel(Case(MODELS[0], PRESET, query_len, context=131072, streams=1))
    launch = LaunchConfig(**{knob: int(value) for knob, value in settings.items()})
    attend = functools.partial(
        kernel.call, attention.paged_attention, max_query_len=query_len, launch=launch
    )
    return attend, kernel.draw()


def sweep(
    attend: Attend, kv_cache: torch.Tensor, thresholds: Sequence[float]
) -> Iterator[dict[str, float]]:
    """Yields the share of tiles skipped, the error and the time at each threshold."""
    inputs = timing.rotating_inputs(kv_cache.clone, kv_cache.nbytes)
    rules = [Sparsity(TileCounts(kv_cache.device), threshold) for threshold in thresholds]
    replays = [
        timing.GraphReplay(functools.partial(attend, sparsity=rule), inputs)
        for rule in (None, *rules)
    ]
    dense, *sparse = replays
    dense_us, *times = map(statistics.median, timing.time_interleaved(replays, 9))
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
        captured = activations.capture(
            models.DEFAULT, PRESET, NUM_TOKENS, NUM_LAYERS, NUM_REQS * MAX_QUERY_LEN
        )
        torch.save(captured, saved)
    tuned.load(os.environ)
    captured = torch.load(saved)
    results = []
    for query_len in (1, MAX_QUERY_LEN):
        for layer, (queries, slots) in captured["layers"].items():
            attend, kv_cache = real_layer(queries, slots, captured["centroids"], query_len)
            points = sweep(attend, kv_cache, THRESHOLDS)
            results += [
                {"model": captured["model"], "layer": layer, "rows": query_len} | point
                for point in points
            ]
        attend, kv_cache = random_27b_layer(query_len)
        points = sweep(attend, kv_cache, (0, 1))
        results += [{"model": MODELS[0], "rows": query_len} | point for point in points]
    write_record(target, results, preset=PRESET, tokens=NUM_TOKENS, streams=NUM_REQS)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
