"""One attention layer of the 27B: our kernel beside stock's and FlashAttention on a BF16 cache.

    python benchmarks/turboquant_attention.py data/kernel-benchmark.json

Times are medians of CUDA-graph replays over copies of the cache that together exceed L2. They
include the query's rotation and the merge of splits.
"""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
from vllm.model_executor.layers.quantization.turboquant.centroids import get_centroids
from vllm.v1.attention.backends.fa_utils import flash_attn_varlen_func, get_flash_attn_version
from vllm.v1.attention.ops import triton_turboquant_decode as stock_kernel

from genesis_kernels.turboquant.attention import attend
from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_kernels.turboquant.reference import hadamard
from genesis_kernels.turboquant.samples import random_slots
from genesis_lab.runs import folder, rig
from genesis_lab.server import gpus

HEADS, KV_HEADS, HEAD_SIZE, PAGE = 24, 4, 256, 64
SCALE = HEAD_SIZE**-0.5
ROTATED_BYTES = 200 * 2**20


def microseconds(call: Callable[[torch.Tensor], Any], cache: torch.Tensor) -> float:
    copies = [cache.clone() for _ in range(ROTATED_BYTES // cache.nbytes + 2)]
    call(cache)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for copy in copies:
            call(copy)
    milliseconds = triton.testing.do_bench(graph.replay, warmup=10, rep=50, return_mode="median")
    return round(float(milliseconds) * 1000 / len(copies), 1)


def compare(preset: str, context: int, rows: int) -> dict[str, Any]:
    generator = torch.Generator("cuda").manual_seed(0)
    ints = functools.partial(torch.tensor, dtype=torch.int32, device="cuda")
    layout = SlotLayout.of(preset, HEAD_SIZE, 15 if stock_kernel._use_fp8_e4b15() else 7)
    pages = context // PAGE, PAGE, KV_HEADS
    table = torch.randperm(pages[0], device="cuda", generator=generator).int()[None]
    query = torch.randn(rows, HEADS, HEAD_SIZE, device="cuda", generator=generator).bfloat16()
    starts, lengths = ints([0, rows]), ints([context])
    row_lengths = ints(range(context - rows + 1, context + 1))
    centroids = get_centroids(HEAD_SIZE, min(layout.key_bits, 4)).cuda()
    rotation = hadamard(HEAD_SIZE).float().cuda()

    def ours(cache: torch.Tensor) -> torch.Tensor:
        batch = query, cache, table, starts, lengths
        return attend(
            *batch, layout=layout, centroids=centroids, scale=SCALE, max_query_length=rows
        )

    def stock(cache: torch.Tensor) -> Any:
        return stock_kernel.triton_turboquant_decode_attention(
            *(query, cache, table.expand(rows, -1), row_lengths, rotation, centroids, SCALE),
            mse_bits=layout.key_bits * layout.coded_keys,
            key_packed_size=layout.values_at,
            value_quant_bits=layout.value_bits,
            key_fp8=not layout.coded_keys,
            norm_correction=layout.coded_keys,
            PiT=rotation,
        )

    def flash(cache: torch.Tensor) -> Any:
        return flash_attn_varlen_func(
            *(query, cache[0], cache[1], rows, starts, context),
            seqused_k=lengths,
            causal=True,
            block_table=table,
            fa_version=get_flash_attn_version(head_size=HEAD_SIZE),
        )

    cache = random_slots(pages, layout, generator)
    uncompressed = torch.randn(2, *pages, HEAD_SIZE, device="cuda", generator=generator).bfloat16()
    expected = stock(cache).float()
    return {
        "preset": preset,
        "context": context,
        "rows": rows,
        "ours_us": microseconds(ours, cache),
        "stock_us": microseconds(stock, cache),
        "flash_bf16_us": microseconds(flash, uncompressed),
        "relative_error": float((ours(cache) - expected).norm() / expected.norm()),
    }


def main(target: Path) -> None:
    results = []
    for preset in PRESETS:
        for context in (4096, 32768, 131072):
            for rows in (1, 4):
                results.append(compare(preset, context, rows))
                print(*results[-1].values(), sep="\t")
    measured_on = rig.describe("cuda", gpus.visible({})[:1])
    record = {
        "created": folder.now(),
        "commit": rig.commit(),
        "rig": measured_on,
        "results": results,
    }
    target.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
