"""Decode and speculative verification over a TurboQuant cache."""

import torch
import triton

from genesis_kernels.attention.batch import Batch, Scoring
from genesis_kernels.attention.launch import LaunchConfig, default_launch
from genesis_kernels.attention.sparsity import Sparsity
from genesis_kernels.attention.split import Source, split_attention
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_kernels.turboquant.rotation import rotate


def _rotate_query(query: torch.Tensor) -> torch.Tensor:
    """Returns the query in float16, under the same Hadamard rotation as coded keys."""
    num_tokens, num_heads, head_size = query.shape
    num_rows = num_tokens * num_heads
    rotated = query.new_empty(query.shape, dtype=torch.float16)
    rotate[triton.cdiv(num_rows, 16), head_size // 32](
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
    launch: LaunchConfig | None = None,
    sparsity: Sparsity | None = None,
    num_splits: int = 0,
) -> torch.Tensor:
    """Returns causal `split_attention`. `Batch` describes the requests' arguments.

    kv_cache: uint8 [num_blocks, block_size, num_kv_heads, layout.slot_size], in our page layout
    centroids: the codebook of coded keys
    """
    if out is None:
        out = query.new_empty(query.shape)
    assert not layout.coded_keys or len(centroids) == 1 << layout.key_bits
    if layout.coded_keys and len(query):
        query = _rotate_query(query)
    source = Source(kv_cache, layout.geometry(kv_cache), centroids)
    rows = max_query_len * query.shape[1] // kv_cache.shape[2]
    launch = launch or default_launch(source.geometry, rows, is_sparse=sparsity is not None)
    batch = Batch(block_table, query_start_loc, seq_lens, max_query_len)
    return split_attention(query, source, batch, Scoring(scale), out, launch, sparsity, num_splits)
