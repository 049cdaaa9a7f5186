"""Whether attention over a long prefix would gain from INT8 scores, as SM 8.6 code.

    python benchmarks/int8_scores.py data/int8-scores.json

One layer of the 27B reads a cached prefix. Queries and keys are rounded beforehand and the cache is
not paged, so the INT8 times are lower than a server's would be.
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
import triton
import triton.language as tl
from record import write_record
from vllm.vllm_flash_attn import flash_attn_varlen_func

from genesis_lab.studies.tuning.experiment import SHARED_KIB
from genesis_lab.studies.tuning.workers import timing

ROWS, PREFIX_TOKENS = 4096, 16384
NUM_HEADS, NUM_KV_HEADS, HEAD_SIZE = 24, 4, 256
# Rows, tokens, warps and stages.
TILES = (64, 32, 4, 2), (64, 64, 4, 2), (64, 32, 4, 3), (128, 32, 8, 2), (128, 64, 8, 2)


@triton.jit
def _attention_kernel(
    p_query: tl.tensor,
    p_query_scales: tl.tensor,
    p_keys: tl.tensor,
    p_key_scales: tl.tensor,
    p_values: tl.tensor,
    p_out: tl.tensor,
    num_tokens: tl.tensor,
    SIZE: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_TOKENS: tl.constexpr,
) -> None:
    """Tensors are [KV heads, rows or tokens, SIZE]. A KV head's query heads are more rows."""
    kv_head = tl.program_id(1)
    i_row = (kv_head * tl.num_programs(0) + tl.program_id(0)) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    i_size = tl.arange(0, SIZE)
    b_query = tl.load(p_query + i_row[:, None] * SIZE + i_size[None, :])
    b_query_scales = tl.load(p_query_scales + i_row)[:, None] * (1.44269504 / SIZE**0.5)
    b_max = tl.full((TILE_ROWS,), -float("inf"), tl.float32)
    b_sum = tl.zeros((TILE_ROWS,), tl.float32)
    b_out = tl.zeros((TILE_ROWS, SIZE), tl.float32)
    for start in range(0, num_tokens, TILE_TOKENS):
        i_token = kv_head * num_tokens + start + tl.arange(0, TILE_TOKENS)
        b_keys = tl.load(p_keys + i_token[None, :] * SIZE + i_size[:, None])
        b_scores = tl.dot(b_query, b_keys).to(tl.float32) * b_query_scales
        if b_keys.dtype == tl.int8:
            b_scores *= tl.load(p_key_scales + i_token)[None, :]
        b_new_max = tl.maximum(b_max, tl.max(b_scores, 1))
        b_weights = tl.exp2(b_scores - b_new_max[:, None])
        b_decay = tl.exp2(b_max - b_new_max)
        b_max = b_new_max
        b_sum = b_sum * b_decay + tl.sum(b_weights, 1)
        b_values = tl.load(p_values + i_token[:, None] * SIZE + i_size[None, :])
        b_out = tl.dot(b_weights.to(b_values.dtype), b_values, b_out * b_decay[:, None])
    tl.store(p_out + i_row[:, None] * SIZE + i_size[None, :], b_out / b_sum[:, None])


def with_scales(x: torch.Tensor, is_int8: bool) -> tuple[torch.Tensor, torch.Tensor]:
    scales = x.float().abs().amax(-1) / 127
    if is_int8:
        return (x / scales[..., None]).round().to(torch.int8), scales
    return x, torch.ones_like(scales)


def median_us(call: Any) -> float:
    (times,) = timing.time_interleaved([timing.GraphReplay(lambda _: call(), [None])], rounds=3)
    return statistics.median(times)


def results() -> Iterator[dict[str, Any]]:
    draw = functools.partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    query = draw(ROWS, NUM_HEADS, HEAD_SIZE)
    keys, values = draw(2, PREFIX_TOKENS, NUM_KV_HEADS, HEAD_SIZE)
    starts = torch.tensor([[0, ROWS], [0, PREFIX_TOKENS]], dtype=torch.int32, device="cuda")
    stock = functools.partial(
        flash_attn_varlen_func,
        q=query,
        k=keys,
        v=values,
        max_seqlen_q=ROWS,
        cu_seqlens_q=starts[0],
        max_seqlen_k=PREFIX_TOKENS,
        cu_seqlens_k=starts[1],
        fa_version=2,
    )
    yield {"kernel": "FlashAttention 2", "us": median_us(stock)}

    expected = stock().transpose(0, 1).float()
    query, keys, values = (x.transpose(0, 1).contiguous() for x in (query, keys, values))
    out = torch.empty_like(query)
    for is_int8, (rows, tokens, warps, stages) in itertools.product((False, True), TILES):
        operands = *with_scales(query, is_int8), *with_scales(keys, is_int8), values, out
        launch = functools.partial(
            _attention_kernel[ROWS * NUM_HEADS // NUM_KV_HEADS // rows, NUM_KV_HEADS],
            *operands,
            PREFIX_TOKENS,
            SIZE=HEAD_SIZE,
            TILE_ROWS=rows,
            TILE_TOKENS=tokens,
            num_warps=warps,
            num_stages=stages,
        )
        shared_bytes = launch().metadata.shared
        yield {
            "kernel": "INT8 scores" if is_int8 else "BF16 scores",
            "tile": [rows, tokens, warps, stages],
            "fits_3090": shared_bytes <= 1024 * SHARED_KIB[86],
            "error": round(float((out - expected).norm() / expected.norm()), 4),
            "us": median_us(lambda launch=launch: launch() and ()),
        }


if __name__ == "__main__":
    torch.manual_seed(0)
    os.environ["TRITON_OVERRIDE_ARCH"] = "sm86"
    write_record(Path(sys.argv[1]), list(results()), rows=ROWS, prefix_tokens=PREFIX_TOKENS)
