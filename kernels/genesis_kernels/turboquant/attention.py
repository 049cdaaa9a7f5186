"""Decode and speculative verification over a TurboQuant cache."""

import functools
import math
from dataclasses import dataclass

import torch
import triton

from genesis_kernels.turboquant import programs
from genesis_kernels.turboquant.layout import SlotLayout

# The (splits, columns) that one program of the merge takes. There are few sizes, because each one
# is compiled at boot.
MERGE_TILES = ((16, 256), (128, 64), (512, 16))
MIN_SPLITS = 4
MAX_SPLITS = MERGE_TILES[-1][0]


@dataclass(frozen=True)
class LaunchConfig:
    """The tunable launch settings of `paged_attention`.

    The default is the winner of `data/tune-attention`, with one tile fewer prefetched, so that two
    programs fit in the shared memory of an RTX 3090's multiprocessor with every preset.
    """

    tile_tokens: int = 64
    max_rows: int = 32
    warps: int = 4
    # Three stages prefetch one tile, and five prefetch two: the block table takes stages as well.
    stages: int = 3
    # Registers allow two programs on a multiprocessor, so two of them make one full wave.
    programs_per_multiprocessor: int = 2


class TileCounts:
    """Counts the tiles seen and the tiles skipped.

    The kernel copies both counts to pinned memory, so the host reads them without a sync.
    """

    def __init__(self, device: torch.device) -> None:
        self.on_device = torch.zeros(2, dtype=torch.int64, device=device)
        self.on_host = torch.zeros(
            2, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda"
        )


@dataclass(frozen=True)
class Sparsity:
    """Skips a tile's values if no weight in it reaches `threshold + scale_factor / seq_len`.

    A weight is multiplied by its value's scale, and taken relative to the largest in the context's
    first tile or so far in its split. Contexts shorter than `min_seq_len` skip nothing.
    """

    counts: TileCounts
    threshold: float = 0.0
    scale_factor: float = 0.0
    min_seq_len: int = 0


@functools.cache
def _num_multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return 1
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def _default_num_splits(programs_per_split: int, device: torch.device, launch: LaunchConfig) -> int:
    """Returns enough splits to fill the GPU.

    It depends on the batch's shape alone, so that a captured graph stays right at any length.
    """
    programs_per_wave = _num_multiprocessors(device) * launch.programs_per_multiprocessor
    return min(max(programs_per_wave // programs_per_split, MIN_SPLITS), MAX_SPLITS)


def _k_width(tile_rows: int, launch: LaunchConfig) -> int:
    """Returns how many neighbours on a product's summed axis Triton gives one thread.

    A wrong answer costs only speed.
    """
    if triton.knobs.runtime.interpret or triton.knobs.runtime.override_arch:
        return 4
    min_wgmma_rows = 16 if triton.__version__.startswith("3.6") else 8
    fits_wgmma = tile_rows >= min_wgmma_rows and launch.tile_tokens >= 64 and launch.warps >= 4
    if fits_wgmma and triton.runtime.driver.active.get_current_target().arch == 90:
        return 2
    return 4


def _register_limit(tile_rows: int, launch: LaunchConfig, sparsity: Sparsity | None) -> int:
    """Returns the most registers per thread.

    Without a limit, the assembler may spill to reach a round number of its own choice.
    """
    if (tile_rows, launch.tile_tokens, launch.warps) == (8, 64, 4) and not sparsity:
        return 168  # Three programs then share a multiprocessor.
    return min(255, 2048 // launch.warps)


def _rotate_query(query: torch.Tensor) -> torch.Tensor:
    """Returns the query in float16, under the same Hadamard rotation as coded keys."""
    num_tokens, num_heads, head_size = query.shape
    num_rows = num_tokens * num_heads
    rotated = query.new_empty(query.shape, dtype=torch.float16)
    programs.rotate[triton.cdiv(num_rows, 16), head_size // 32](
        p_input=query,
        p_rotated=rotated,
        num_rows=num_rows,
        input_stride=query.stride(0),
        NUM_HEADS=num_heads,
        D=head_size,
        TILE_ROWS=16,
        TILE_COLUMNS=32,
    )
    return rotated


def paged_attention(
    query: torch.Tensor,
    kv_cache: torch.Tensor,
    block_table: torch.Tensor,
    query_start_loc: torch.Tensor,
    seq_lens: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
    scale: float,
    max_query_len: int,
    out: torch.Tensor | None = None,
    launch: LaunchConfig = LaunchConfig(),
    sparsity: Sparsity | None = None,
    num_splits: int = 0,
) -> torch.Tensor:
    """Returns causal attention for each request's newest tokens, which are in the cache already.

    Nothing is read on the host, so the call can be captured in a CUDA graph. Rows that belong to
    no request, or to one of length 0, come back as zeros.

    query, out: [num_tokens, num_heads, head_size]
    kv_cache: uint8 [num_blocks, block_size, num_kv_heads, layout.slot_size], in our page layout
    block_table: [num_reqs, blocks per request]
    query_start_loc: [num_reqs + 1], the first query token of each request
    seq_lens: [num_reqs], the cached tokens, including the query's
    centroids: the codebook of coded keys
    max_query_len: an upper bound on any request's query tokens
    num_splits: the number of parts that a context is cut into; if 0, enough to fill the GPU
    """
    if out is None:
        out = query.new_empty(query.shape)
    num_tokens, num_heads, head_size = query.shape
    num_kv_heads = kv_cache.shape[2]
    num_reqs = len(seq_lens)
    geometry = layout.geometry(kv_cache)
    assert head_size == layout.head_size and num_heads % num_kv_heads == 0
    assert out.shape == query.shape and query[:1].is_contiguous() and out[:1].is_contiguous()
    assert len(query_start_loc) == num_reqs + 1 and len(block_table) >= num_reqs
    assert query_start_loc.is_contiguous() and seq_lens.is_contiguous()
    assert block_table.stride(1) == 1
    assert not layout.coded_keys or len(centroids) == 1 << layout.key_bits
    if num_tokens == 0 or num_reqs == 0:
        return out.zero_()

    if layout.coded_keys:
        query = _rotate_query(query)
    group_size = num_heads // num_kv_heads
    padded_head_size = triton.next_power_of_2(head_size)
    rows_per_kv_head = group_size * max_query_len
    tile_rows = min(max(triton.next_power_of_2(rows_per_kv_head), 8), launch.max_rows)
    row_tiles = num_kv_heads * triton.cdiv(rows_per_kv_head, tile_rows)
    assert num_splits <= MAX_SPLITS
    num_splits = num_splits or _default_num_splits(row_tiles * num_reqs, query.device, launch)
    lse_shape = num_kv_heads, num_splits, num_tokens, group_size
    partial_out = query.new_empty((*lse_shape, padded_head_size), dtype=torch.float16)
    lse = query.new_empty(lse_shape, dtype=torch.float32)
    tile_counts = sparsity.counts.on_device if sparsity else None
    num_stages = launch.stages
    if sparsity and tile_rows > 16:
        # The branch around the values takes the registers that prefetching would need.
        num_stages = min(num_stages, 3 if layout.key_bits == 3 else 1)

    programs.attend_split[row_tiles, num_splits, num_reqs](
        p_query=query,
        p_kv_cache=kv_cache,
        p_block_table=block_table,
        p_query_start_loc=query_start_loc,
        p_seq_lens=seq_lens,
        p_centroids=centroids,
        p_partial_out=partial_out,
        p_lse=lse,
        p_tile_counts=tile_counts,
        score_scale=scale * math.log2(math.e),
        num_splits=num_splits,
        num_tokens=num_tokens,
        query_stride=query.stride(0),
        block_table_stride=block_table.stride(0),
        threshold=float(sparsity.threshold if sparsity else 0),
        scale_factor=float(sparsity.scale_factor if sparsity else 0),
        min_seq_len=sparsity.min_seq_len if sparsity else 0,
        CACHE=geometry,
        GROUP_SIZE=group_size,
        TILE_ROWS=tile_rows,
        TILE_TOKENS=launch.tile_tokens,
        K_WIDTH=_k_width(tile_rows, launch),
        NUM_STAGES=num_stages,
        num_warps=launch.warps,
        num_stages=num_stages,
        maxnreg=_register_limit(tile_rows, launch, sparsity),
    )
    tile_splits, tile_columns = next(tile for tile in MERGE_TILES if num_splits <= tile[0])
    tile_columns = min(tile_columns, padded_head_size)
    programs.merge_splits[num_tokens, num_heads, padded_head_size // tile_columns](
        p_partial_out=partial_out,
        p_lse=lse,
        p_query_start_loc=query_start_loc,
        p_seq_lens=seq_lens,
        p_out=out,
        p_tile_counts=tile_counts,
        p_host_tile_counts=sparsity.counts.on_host if sparsity else None,
        num_splits=num_splits,
        num_reqs=num_reqs,
        out_stride=out.stride(0),
        GROUP_SIZE=group_size,
        D=head_size,
        TILE_TOKENS=launch.tile_tokens,
        TILE_SPLITS=tile_splits,
        TILE_COLUMNS=tile_columns,
    )
    return out
