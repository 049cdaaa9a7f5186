"""One attention layer over stock's pages: our kernel beside those that vLLM installs.

    TRITON_OVERRIDE_ARCH=sm86 python benchmarks/attention.py data/attention-kernels.json

The variable makes all Triton code an RTX 3090's. FlashInfer is timed if it is installed. Our time
includes the merge of splits. The timing is the tuner's: see docs/tuning.md.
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

from genesis_kernels.attention.pages import ELEMENT_TYPES, INT8
from genesis_lab.patches.attention.paged.attention_grid import PagedAttention
from genesis_lab.studies.tuning.workers import checking, tasks, timing

# (heads, KV heads, head size, window)
LAYERS = {
    "27B": (24, 4, 256, 0),
    "27B on four cards": (6, 1, 256, 0),
    "35B": (16, 2, 256, 0),
    "Gemma, global": (32, 4, 512, 0),
    "Gemma, sliding": (32, 16, 256, 1024),
}
USUAL_FORMATS = ("bfloat16", "fp8_e4m3", INT8)
# (context, streams)
LONG = [(32768, 1), (131072, 1)]
SHORT = [(128, 1), (128, 32), (1024, 1), (4096, 8)]
ROUNDS = 5


class Case(NamedTuple):
    """One measurement. The fields are keys of the record."""

    layer: str
    format: str
    rows: int
    context: int
    streams: int


def cases() -> Iterator[Case]:
    for cache_format, rows in itertools.product(ELEMENT_TYPES, (1, 4, 8)):
        for batch in LONG + SHORT if cache_format in USUAL_FORMATS else LONG:
            yield Case("27B", cache_format, rows, *batch)
    for cache_format, batch in itertools.product(USUAL_FORMATS, [(128, 1), (128, 32), (32768, 1)]):
        yield Case("27B", cache_format, 16, *batch)
        yield Case("27B on four cards", cache_format, 4, *batch)
        yield Case("35B", cache_format, 4, *batch)
        for layer, rows in itertools.product(("Gemma, global", "Gemma, sliding"), (1, 4)):
            yield Case(layer, cache_format, rows, *batch)


def make_kernel(case: Case) -> PagedAttention:
    heads, kv_heads, head_size, window = LAYERS[case.layer]
    shape = {"heads": heads, "kv_heads": kv_heads, "head_size": head_size, "rows": case.rows}
    return PagedAttention(
        shape | {"format": case.format}, case.context, "cuda", case.streams, window
    )


def rival_names(case: Case, kernel: PagedAttention) -> list[str]:
    """Returns the kernels to compare with, stock's choice first. Gemma gets Triton's alone."""
    names = list(kernel.rivals())
    is_gemma = case.layer.startswith("Gemma")
    return [name for name in names if name == "Triton attention" or not is_gemma]


def compare(case: Case) -> dict[str, Any]:
    """Returns the median time of each kernel, and the error of ours."""
    torch.manual_seed(0)
    kernel = make_kernel(case)
    runs: dict[str, Any] = {"ours": functools.partial(kernel.run, settings=kernel.default())}
    runs |= {name: kernel.rival(name).run for name in rival_names(case, kernel)}
    inputs = timing.rotating_inputs(kernel.draw, kernel.bytes_read())
    replays = [timing.GraphReplay(run, inputs) for run in runs.values()]
    ours, *theirs = map(statistics.median, timing.time_interleaved(replays, ROUNDS))
    error = checking.worst_row_error(replays[0].output, kernel.reference(kernel.pages))
    return {
        **case._asdict(),
        "ours_us": ours,
        "rivals_us": dict(zip(list(runs)[1:], theirs, strict=True)),
        "bytes": kernel.bytes_read(),
        "error": float(f"{error:.3g}"),
    }


def main(target: Path) -> None:
    card = tasks.describe_gpu()
    triton_target = os.environ.get("TRITON_OVERRIDE_ARCH", "native")
    results = []
    for case in cases():
        results.append(compare(case))
        print(*results[-1].values(), sep="\t", flush=True)
        write_record(target, results, card=card, triton_target=triton_target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
