"""Decode and speculative verification over a TurboQuant cache."""

import functools
import math
from dataclasses import dataclass

import torch
import triton

from genesis_kernels.turboquant import programs
from genesis_kernels.turboquant.layout import SlotLayout

# Splits and columns that one program of the merge takes. Few sizes, because each one is
# compiled at boot.
MERGE_TILES = ((16, 256), (128, 64), (512, 16))
MAX_SPLITS = MERGE_TILES[-1][0]


@dataclass(frozen=True)
class LaunchConfig:
    """The default is the winner of `data/tune-attention`, with one tile fewer fetched ahead.

    So two programs fit in the shared memory of an RTX 3090's multiprocessor, with every preset.
    """

    tile_tokens: int = 64
    max_rows: int = 32
    warps: int = 4
    # Three fetch one tile ahead, and five two: the page table takes stages as well.
    stages: int = 3
    # Registers allow two programs on a multiprocessor, so two of them make one full wave.
    programs_per_multiprocessor: int = 2


class TileCounts:
    """Tiles seen, and those skipped. The kernel copies them to the host, which so never waits."""

    def __init__(self, device: torch.device) -> None:
        self.on_device = torch.zeros(2, dtype=torch.int64, device=device)
        self.on_host = torch.zeros(
            2, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda"
        )


@dataclass(frozen=True)
class Sparsity:
    """Skips a tile's values if no weight in it reaches `threshold + scale_factor / length`.

    A weight counts with its value's scale, and against the largest in the context's first tile
    or so far in its span.
    """

    counts: TileCounts
    threshold: float = 0.0
    scale_factor: float = 0.0
    from_length: int = 0


@functools.cache
def _multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return 1
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def _split_count(programs_per_split: int, device: torch.device, launch: LaunchConfig) -> int:
    """From the batch's shape alone, so that a captured graph stays right at any length."""
    wave = _multiprocessors(device) * launch.programs_per_multiprocessor
    return min(max(wave // programs_per_split, 4), MAX_SPLITS)


def _held_by_a_thread(rows: int, launch: LaunchConfig) -> int:
    """Neighbours on the summed axis that Triton gives a thread. A wrong answer costs only speed."""
    if triton.knobs.runtime.interpret or triton.knobs.runtime.override_arch:
        return 4
    narrowest = 16 if triton.__version__.startswith("3.6") else 8
    fits_wgmma = rows >= narrowest and launch.tile_tokens >= 64 and launch.warps >= 4
    return 2 if fits_wgmma and triton.runtime.driver.active.get_current_target().arch == 90 else 4


def _register_limit(rows: int, launch: LaunchConfig, sparsity: Sparsity | None) -> int:
    """Without one, the assembler may spill to reach a round number of its own choice."""
    if (rows, launch.tile_tokens, launch.warps) == (8, 64, 4) and not sparsity:
        return 168  # Three programs then share a multiprocessor.
    return min(255, 2048 // launch.warps)


def _rotated(query: torch.Tensor) -> torch.Tensor:
    tokens, heads, size = query.shape
    rotated = query.new_empty(query.shape, dtype=torch.float16)
    programs.rotate[triton.cdiv(tokens * heads, 16), size // 32](
        query, rotated, tokens * heads, query.stride(0), HEADS=heads, D=size, ROWS=16, COLUMNS=32
    )
    return rotated


def paged_attention(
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
    launch: LaunchConfig = LaunchConfig(),
    sparsity: Sparsity | None = None,
    splits: int = 0,
) -> torch.Tensor:
    """Causal attention of each request's newest tokens, which are in the cache already.

    Nothing is read on the host, so the call can be captured in a CUDA graph. Rows that belong to
    no request, or to one of length 0, come back as zeros.

    query, out: [tokens, heads, head_size]
    cache: uint8 [pages, page_size, kv_heads, layout.size], with our blocks in its pages
    page_table: [requests, pages a request]
    query_starts: [requests + 1], the first row of each request
    lengths: [requests], cached tokens, counting the query's own
    centroids: the codebook of coded keys
    max_query_length: an upper bound on any request's rows
    splits: the spans that a context is cut into; if 0, enough to fill the card
    """
    out = query.new_empty(query.shape) if out is None else out
    tokens, heads, size = query.shape
    geometry, kv_heads, requests = layout.geometry(cache), cache.shape[2], len(lengths)
    assert size == layout.head_size and heads % kv_heads == 0 and out.shape == query.shape
    assert query[:1].is_contiguous() and out[:1].is_contiguous()
    assert len(query_starts) == requests + 1 and len(page_table) >= requests
    assert query_starts.is_contiguous() and lengths.is_contiguous() and page_table.stride(1) == 1
    assert not layout.coded_keys or len(centroids) == 1 << layout.key_bits
    if tokens == 0 or requests == 0:
        return out.zero_()

    if layout.coded_keys:
        query = _rotated(query)
    group, width = heads // kv_heads, triton.next_power_of_2(size)
    rows = min(max(triton.next_power_of_2(group * max_query_length), 8), launch.max_rows)
    row_programs = kv_heads * triton.cdiv(group * max_query_length, rows)
    assert splits <= MAX_SPLITS
    splits = splits or _split_count(row_programs * requests, query.device, launch)
    partial = query.new_empty((kv_heads, splits, tokens, group, width), dtype=torch.float16)
    log_weight = query.new_empty((kv_heads, splits, tokens, group), dtype=torch.float32)
    counts = (sparsity.counts.on_device, sparsity.counts.on_host) if sparsity else (None, None)
    stages = launch.stages
    if sparsity and rows > 16:
        # The branch around the values takes the registers that fetching ahead would need.
        stages = min(stages, 3 if layout.key_bits == 3 else 1)

    programs.attend_split[row_programs, splits, requests](
        *(query, cache, page_table, query_starts, lengths, centroids, partial, log_weight),
        p_tiles=counts[0],
        score_scale=scale * math.log2(math.e),
        splits=splits,
        query_tokens=tokens,
        query_stride=query.stride(0),
        table_stride=page_table.stride(0),
        threshold=float(sparsity.threshold if sparsity else 0),
        scale_factor=float(sparsity.scale_factor if sparsity else 0),
        sparse_from=sparsity.from_length if sparsity else 0,
        G=geometry,
        GROUP=group,
        ROWS=rows,
        TOKENS=launch.tile_tokens,
        HELD=_held_by_a_thread(rows, launch),
        STAGES=stages,
        num_warps=launch.warps,
        num_stages=stages,
        maxnreg=_register_limit(rows, launch, sparsity),
    )
    split_tile, columns = next(tile for tile in MERGE_TILES if splits <= tile[0])
    columns = min(columns, width)
    programs.merge_splits[tokens, heads, width // columns](
        *(partial, log_weight, query_starts, lengths, out, *counts),
        *(splits, requests, out.stride(0)),
        GROUP=group,
        D=size,
        TOKENS=launch.tile_tokens,
        SPLITS=split_tile,
        COLUMNS=columns,
    )
    return out
