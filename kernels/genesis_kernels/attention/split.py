"""Attention for each request's newest tokens, with long contexts split over the whole GPU."""

from typing import NamedTuple

import torch
import triton

from genesis_kernels.attention import merge, programs
from genesis_kernels.attention.batch import Batch, Scoring
from genesis_kernels.attention.launch import (
    Geometry,
    LaunchConfig,
    choose_tile,
    default_launch,
    fill_gpu,
    register_limit,
)
from genesis_kernels.attention.pages import Pages
from genesis_kernels.attention.sparsity import Sparsity

# More query tokens than this fill the GPU by themselves.
MAX_SPLIT_QUERY_LEN = 128
# The (splits, columns, warps) of one program of the merge. There are few sizes, because each one is
# compiled at boot.
MERGE_TILES = ((8, 256, 1), (32, 64, 1), (64, 32, 1), (128, 32, 2))


class Source(NamedTuple):
    """A cache of any format, as `attend_split` takes it.

    key_table: TurboQuant's centroids, or the scale of FP8 keys
    """

    data: torch.Tensor
    geometry: Geometry
    key_table: torch.Tensor | None = None
    value_scale: torch.Tensor | None = None


def split_attention(
    query: torch.Tensor,
    source: Source,
    batch: Batch,
    scoring: Scoring,
    out: torch.Tensor,
    launch: LaunchConfig,
    sparsity: Sparsity | None = None,
    num_splits: int = 0,
) -> torch.Tensor:
    """Returns `out`, with the attention of each request's newest tokens, which are in the cache.

    Nothing is read on the host, so the call can be captured in a CUDA graph. Rows that belong to
    no request, or to one of length 0, come back as zeros; but past `MAX_SPLIT_QUERY_LEN`, where
    nothing is split, they are left as they are.

    query, out: [num_tokens, num_heads, head_size]
    num_splits: the parts that a context of average length is cut into; if 0, enough to fill the GPU
    """
    num_tokens, num_heads, head_size = query.shape
    geometry = source.geometry
    num_reqs = len(batch.seq_lens)
    assert head_size == geometry.D and num_heads % geometry.NUM_KV_HEADS == 0
    assert out.shape == query.shape and query[:1].is_contiguous() and out[:1].is_contiguous()
    if num_tokens == 0 or num_reqs == 0:
        return out.zero_()

    group_size = num_heads // geometry.NUM_KV_HEADS
    rows = group_size * batch.max_query_len
    tile = choose_tile(rows, geometry, launch, is_sparse=sparsity is not None)
    programs_per_share = geometry.NUM_KV_HEADS * triton.cdiv(rows, tile.ROWS + tile.MORE_ROWS)
    tile_counts = sparsity.counts.on_device if sparsity else None
    num_shares = 0
    lse = partial_out = token_splits = None
    if batch.max_query_len <= MAX_SPLIT_QUERY_LEN:
        num_shares = num_splits * num_reqs or fill_gpu(programs_per_share, query.device, launch)
        lse = query.new_empty((num_shares, geometry.NUM_KV_HEADS, rows), dtype=torch.float32)
        # Only a bfloat16 cache is likely to hold what float16 cannot.
        partial_dtype = torch.float32 if geometry.FORMAT == "bfloat16" else torch.float16
        partial_out = query.new_empty((*lse.shape, head_size), dtype=partial_dtype)
        # For each query token, where its partial results start and how many there are.
        token_splits = query.new_empty((num_tokens, 2), dtype=torch.int32)

    programs.attend_split[programs_per_share, num_shares + num_reqs](
        p_query=query,
        p_kv_cache=source.data,
        p_block_table=batch.block_table,
        p_query_start_loc=batch.query_start_loc,
        p_seq_lens=batch.seq_lens,
        p_images=batch.images,
        p_key_table=source.key_table,
        p_value_scale=source.value_scale,
        p_out=out,
        p_partial_out=partial_out,
        p_lse=lse,
        p_token_splits=token_splits,
        p_tile_counts=tile_counts,
        score_scale=float(scoring.scale),
        num_reqs=num_reqs,
        num_shares=num_shares,
        max_query_len=batch.max_query_len,
        query_stride=query.stride(0),
        out_stride=out.stride(0),
        block_table_stride=batch.block_table.stride(0),
        tokens_back=scoring.tokens_back,
        tokens_ahead=scoring.tokens_ahead,
        num_ranges=0 if batch.images is None else batch.images.shape[1],
        image_tokens_back=scoring.image_tokens_back,
        threshold=float(sparsity.threshold if sparsity else 0),
        scale_factor=float(sparsity.scale_factor if sparsity else 0),
        min_seq_len=sparsity.min_seq_len if sparsity else 0,
        CACHE=geometry,
        TILE=tile,
        GROUP_SIZE=group_size,
        SOFT_CAP=float(scoring.soft_cap),
        num_warps=tile.WARPS,
        num_stages=tile.STAGES,
        maxnreg=register_limit(tile, geometry, is_sparse=sparsity is not None),
    )
    if not num_shares:
        return out
    fitting = (sizes for sizes in MERGE_TILES if num_shares // num_reqs <= sizes[0])
    tile_splits, tile_columns, warps = next(fitting, MERGE_TILES[-1])
    tile_columns = min(tile_columns, tile.PADDED_D)
    merge.merge_splits[num_tokens, num_heads, triton.cdiv(head_size, tile_columns)](
        p_partial_out=partial_out,
        p_lse=lse,
        p_token_splits=token_splits,
        p_query_start_loc=batch.query_start_loc,
        p_out=out,
        p_tile_counts=tile_counts,
        p_host_tile_counts=sparsity.counts.on_host if sparsity else None,
        num_reqs=num_reqs,
        max_query_len=batch.max_query_len,
        out_stride=out.stride(0),
        GROUP_SIZE=group_size,
        D=head_size,
        TILE_SPLITS=tile_splits,
        TILE_COLUMNS=tile_columns,
        num_warps=warps,
    )
    return out


def paged_attention(
    query: torch.Tensor,
    pages: Pages,
    batch: Batch,
    scoring: Scoring,
    out: torch.Tensor | None = None,
    launch: LaunchConfig | None = None,
) -> torch.Tensor:
    """Returns `split_attention` over stock's pages."""
    source = Source(pages.words, pages.geometry, pages.key_scale, pages.value_scale)
    rows = batch.max_query_len * query.shape[1] // source.geometry.NUM_KV_HEADS
    launch = launch or default_launch(source.geometry, rows)
    out = query.new_empty(query.shape) if out is None else out
    return split_attention(query, source, batch, scoring, out, launch)
