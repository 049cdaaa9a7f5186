"""What surrounds the attention kernel: the store on the GPU, and P99 and PN26 on the host.

python benchmarks/around_attention.py data/around-attention.json
"""

import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from record import write_record
from vllm.model_executor.layers.quantization.turboquant.centroids import get_centroids
from vllm.v1.attention.backends import turboquant_attn
from vllm.v1.attention.ops.triton_turboquant_store import triton_turboquant_store
from vllm.v1.worker.workspace import WorkspaceManager

from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_kernels.turboquant.reference import hadamard
from genesis_kernels.turboquant.store import store
from genesis_lab.catalogue.registry import find_patch
from genesis_lab.studies.tuning.workers import timing

HEADS, KV_HEADS, HEAD_SIZE = 24, 4, 256


def stores(preset: str, tokens: int) -> dict[str, Any]:
    """On fresh keys and values, which a server has in L2 as well."""
    layout = SlotLayout.of(preset, HEAD_SIZE)
    key, value = torch.randn(2, tokens, KV_HEADS, HEAD_SIZE, device="cuda").bfloat16()
    cache = key.new_empty((tokens // 64 + 1, 64, KV_HEADS, layout.size), dtype=torch.uint8)
    slots = torch.arange(tokens, device="cuda")
    centroids = get_centroids(HEAD_SIZE, min(layout.key_bits, 4)).cuda()
    rotation, midpoints = hadamard(HEAD_SIZE).float().cuda(), (centroids[1:] + centroids[:-1]) / 2
    packing = layout.key_bits * layout.coded_keys, layout.values_at, layout.value_bits

    def ours(pages: torch.Tensor) -> tuple[()]:
        store(key, value, pages, slots, layout=layout, centroids=centroids)
        return ()

    def stock(pages: torch.Tensor) -> tuple[()]:
        fp8 = not layout.coded_keys
        triton_turboquant_store(key, value, pages, slots, rotation, midpoints, *packing, fp8)
        return ()

    times = timing.interleaved([timing.Replay(call, [cache] * 32) for call in (stock, ours)], 9)
    stock_us, ours_us = map(statistics.median, times)
    return {"work": f"store, {preset}, {tokens} tokens", "stock_us": stock_us, "ours_us": ours_us}


def on_the_host(patch_id: str, call: Callable[[], Any], calls: int) -> dict[str, Any]:
    def microseconds() -> float:
        return round(statistics.median(timeit.repeat(call, number=calls)) / calls * 1e6, 2)

    stock_us = microseconds()
    find_patch(patch_id).install({})
    return {"work": patch_id, "stock_us": stock_us, "ours_us": microseconds()}


def codebook() -> None:
    get_centroids.cache_clear()
    turboquant_attn.get_centroids(HEAD_SIZE, 3)


def main(target: Path) -> None:
    results = [stores(preset, tokens) for preset in PRESETS for tokens in (4, 4128)]
    manager = WorkspaceManager(torch.device("cuda"))
    # What stock's decode asks for, at one stream.
    shapes = (1, HEADS, 32, HEAD_SIZE + 1), (1, HEADS, HEAD_SIZE), (1, HEADS)
    wanted = [(shape, torch.float32) for shape in shapes]
    results.append(on_the_host("P99", lambda: manager.get_simultaneous(*wanted), 2000))
    results.append(on_the_host("PN26", codebook, 1))
    print(*results, sep="\n")
    write_record(target, results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
