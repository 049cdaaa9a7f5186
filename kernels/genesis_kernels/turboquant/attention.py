"""Decode and speculative verification over a TurboQuant cache."""

import functools
import math
from dataclasses import dataclass

import torch
import triton

from genesis_kernels.turboquant import programs
from genesis_kernels.turboquant.layout import SlotLayout

MAX_SPLITS = 128


@dataclass(frozen=True)
class Launch:
    """The default was the fastest of seven on an H100, for the 27B at 32K and 131K tokens.

    On consumer cards it needs 80 of their 99 KiB of shared memory.
    """

    tile_tokens: int = 64
    max_rows: int = 32
    warps: int = 4
    stages: int = 1
    # Registers allow two programs on a multiprocessor, so two of them make one full wave.
    programs_per_multiprocessor: int = 2


@functools.cache
def _multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return 1
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def _split_count(programs_per_split: int, device: torch.device, launch: Launch) -> int:
    """From the batch's shape alone, so that a captured graph stays right at any length."""
    wave = _multiprocessors(device) * launch.programs_per_multiprocessor
    return min(max(wave // programs_per_split, 4), MAX_SPLITS)


def _rotated(query: torch.Tensor) -> torch.Tensor:
    tokens, heads, size = query.shape
    rotated = query.new_empty(query.shape, dtype=torch.float16)
    programs.rotate_query[triton.cdiv(tokens * heads, 16), size // 32](
        query, rotated, tokens * heads, query.stride(0), HEADS=heads, D=size, ROWS=16, COLUMNS=32
    )
    return rotated


def attend(
    query: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    query_starts: torch.Tensor,
    lengths: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
    scale: float,
    max_query_length: int,
    out: torch.Tensor | None = None,
    launch: Launch = Launch(),
) -> torch.Tensor:
    """Causal attention of each request's newest tokens, which are in the cache already.

    Nothing is read on the host, so the call can be captured in a CUDA graph. Rows that belong to
    no request, or to one of length 0, come back as zeros.

    query, out: [tokens, heads, head_size]
    cache: uint8 [pages, page_size, kv_heads, layout.size]
    page_table: [requests, pages a request]
    query_starts: [requests + 1], the first row of each request
    lengths: [requests], cached tokens, counting the query's own
    centroids: the codebook of coded keys
    max_query_length: an upper bound on any request's rows
    """
    out = query.new_empty(query.shape) if out is None else out
    tokens, heads, size = query.shape
    _, page_size, kv_heads, slot_size = cache.shape
    requests = len(lengths)
    alignment = 2 if layout.coded_keys else 4
    assert size == layout.head_size and heads % kv_heads == 0 and out.shape == query.shape
    assert query[:1].is_contiguous() and out[:1].is_contiguous()
    assert cache.dtype == torch.uint8 and slot_size >= layout.size and cache.stride(3) == 1
    assert all(bytes_ % alignment == 0 for bytes_ in (cache.data_ptr(), *cache.stride()[:3]))
    assert len(query_starts) == requests + 1 and len(page_table) >= requests
    assert query_starts.is_contiguous() and lengths.is_contiguous() and page_table.stride(1) == 1
    assert not layout.coded_keys or len(centroids) == 1 << layout.key_bits
    if tokens == 0 or requests == 0:
        return out.zero_()

    score_scale = scale * math.log2(math.e)
    if layout.coded_keys:
        query = _rotated(query)
    else:
        score_scale *= 2 ** (15 - layout.fp8_bias)
    group = heads // kv_heads
    rows = min(max(triton.next_power_of_2(group * max_query_length), 16), launch.max_rows)
    row_programs = kv_heads * triton.cdiv(group * max_query_length, rows)
    splits = _split_count(row_programs * requests, query.device, launch)
    partial = query.new_empty((tokens, heads, splits, size), dtype=torch.float32)
    log_weight = query.new_empty((tokens, heads, splits), dtype=torch.float32)

    programs.attend_split[row_programs, splits, requests](
        query,
        cache,
        page_table,
        query_starts,
        lengths,
        centroids,
        partial,
        log_weight,
        score_scale,
        splits,
        query.stride(0),
        page_table.stride(0),
        PAGE_STRIDE=cache.stride(0) // 2,
        TOKEN_STRIDE=cache.stride(1) // 2,
        HEAD_STRIDE=cache.stride(2) // 2,
        PAGE=page_size,
        KV_HEADS=kv_heads,
        GROUP=group,
        D=size,
        KEY_BITS=layout.key_bits,
        VALUE_BITS=layout.value_bits,
        VALUES_AT=layout.values_at // 2,
        ROWS=rows,
        TOKENS=launch.tile_tokens,
        num_warps=launch.warps,
        num_stages=launch.stages,
    )
    # Two sizes of merge, because each new one would compile while a request waits.
    split_tile, columns = (16, 256) if splits <= 16 else (MAX_SPLITS, 64)
    programs.merge_splits[tokens, heads, triton.cdiv(size, columns)](
        partial,
        log_weight,
        query_starts,
        lengths,
        out,
        splits,
        requests,
        out.stride(0),
        D=size,
        TOKENS=launch.tile_tokens,
        SPLITS=split_tile,
        COLUMNS=columns,
    )
    return out
