"""The three launches of `attention.attend`: rotate the query, attend in splits, merge them.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data. Scores are in units of log 2.
"""

import triton
import triton.language as tl

from genesis_kernels.turboquant import unpack

# Finite, so that a row that has seen no token yet does not compute inf - inf.
NO_SCORE = tl.constexpr(-1e30)


@triton.jit(do_not_specialize=["rows"])
def rotate(
    p_query: tl.tensor,
    p_rotated: tl.tensor,
    rows: tl.tensor,
    query_stride: tl.tensor,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The rotation of coded keys, and its own inverse. Rotate a query, or rotate keys back."""
    i_row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    i_in, i_out = tl.arange(0, D), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    b_live = (i_row < rows)[:, None]
    p_rows = p_query + i_row // HEADS * query_stride + i_row % HEADS * D
    b_query = tl.load(p_rows[:, None] + i_in[None, :], b_live, 0).to(tl.float16)
    # Entry (i, j) of the Hadamard matrix is negative when i & j has an odd number of bits set.
    b_bits = i_in[:, None] & i_out[None, :]
    b_odd = (0x6996 >> ((b_bits ^ (b_bits >> 4)) & 15)) & 1
    b_rotated = tl.dot(b_query, (1 - 2 * b_odd).to(tl.float16)) * D**-0.5
    tl.store(p_rotated + i_row[:, None] * D + i_out[None, :], b_rotated, b_live)


@triton.jit
def _split_span(length: tl.tensor, splits: tl.tensor, TOKENS: tl.constexpr) -> tl.tensor:
    """Tokens a split: whole tiles, so a short context leaves the last splits idle."""
    return tl.maximum(tl.cdiv(length, splits * TOKENS), 1) * TOKENS


@triton.jit
def _column_sums(b_tile: tl.tensor) -> tl.tensor:
    """Adds the rows that one thread holds, and leaves the sum over threads for the end."""
    TOKENS: tl.constexpr = b_tile.shape[0]
    return tl.sum(tl.reshape(b_tile, [TOKENS // 16, 2, 8, b_tile.shape[1]]), 1)


# A step's requests are slices of the batch, which start at any address.
@triton.jit(
    do_not_specialize=["splits", "query_tokens", "table_stride", "sparse_from"],
    do_not_specialize_on_alignment=["p_page_table", "p_query_starts", "p_lengths"],
)
def attend_split(
    p_query: tl.tensor,
    p_cache: tl.tensor,
    p_page_table: tl.tensor,
    p_query_starts: tl.tensor,
    p_lengths: tl.tensor,
    p_centroids: tl.tensor,
    p_partial: tl.tensor,
    p_log_weight: tl.tensor,
    p_tiles: tl.tensor,
    score_scale: tl.tensor,
    splits: tl.tensor,
    query_tokens: tl.tensor,
    query_stride: tl.tensor,
    table_stride: tl.tensor,
    threshold: tl.tensor,
    scale_factor: tl.tensor,
    sparse_from: tl.tensor,
    G: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    HELD: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """One KV head over one span of the context, for a tile of (query token, query head) rows.

    Each cached token is unpacked once for all of those rows. Both products are transposed, so
    the few rows take the tensor core's narrow side. With `p_tiles`, values may be skipped.
    """
    i_kv_head, i_row_tile = tl.program_id(0) % G.KV_HEADS, tl.program_id(0) // G.KV_HEADS
    i_split, i_request = tl.program_id(1), tl.program_id(2).to(tl.int64)
    query_start = tl.load(p_query_starts + i_request)
    query_length = tl.load(p_query_starts + i_request + 1) - query_start
    length = tl.load(p_lengths + i_request)
    span = _split_span(length, splits, TOKENS)
    begin = i_split * span
    end = tl.minimum(begin + span, length)
    if (begin >= end) | (i_row_tile * ROWS >= query_length * GROUP):
        return

    WIDTH: tl.constexpr = triton.next_power_of_2(G.D)
    i_row, i_column = i_row_tile * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    b_row_live = i_row < query_length * GROUP
    p_query += query_start.to(tl.int64) * query_stride + i_kv_head * (GROUP * G.D)
    p_rows = p_query + (i_row // GROUP * query_stride + i_row % GROUP * G.D)
    b_query = tl.load(
        p_rows[:, None] + i_column[None, :], b_row_live[:, None] & (i_column < G.D)[None, :], 0
    )
    b_query = tl.trans(unpack.operand_order(b_query.to(tl.float16), unpack.key_run(G), HELD))
    codebook = unpack.load_codebook(p_centroids, G)

    p_pages = p_page_table + i_request * table_stride
    p_head = p_cache.to(tl.pointer_type(tl.uint32)) + i_kv_head * G.BLOCK
    # A padding row starts so high that it never asks for work.
    b_peak = tl.where(b_row_live, NO_SCORE, -NO_SCORE)
    negligible, skipped, start = -float("inf"), 0, begin
    if p_tiles is not None:
        tl.atomic_add(p_tiles, tl.cdiv(end - begin, TOKENS), sem="relaxed")
        if (threshold + scale_factor > 0) & (length >= sparse_from):
            negligible = tl.minimum(tl.log2(threshold + scale_factor / length), 0)
            # One more turn scores the context's first tile, where models rest most weight.
            start = tl.maximum(begin - TOKENS, 0)

    b_total = tl.zeros([TOKENS // 16, 8, ROWS], tl.float32)
    b_offset = tl.zeros([TOKENS // 16, 8, ROWS], tl.float32)
    b_out = tl.zeros([WIDTH, ROWS], tl.float32)
    for turn in tl.range(start, end, TOKENS, num_stages=STAGES):
        first = turn if p_tiles is None else tl.where(turn < begin, 0, turn)
        tile = p_head, p_pages, first, end
        b_factor, b_scale, b_middle = unpack.token_constants(tile, G, TOKENS, HELD)
        b_keys = unpack.keys(tile, codebook, G, TOKENS, HELD)
        b_scores = tl.dot(unpack.operand_order(b_keys, unpack.key_run(G), HELD), b_query)
        # The value's scale joins the weight, so the second product takes bare codes.
        b_scores = b_scores * (b_factor * score_scale)[:, None] + tl.log2(b_scale)[:, None]
        if first + TOKENS > length - query_length + 1:
            i_token = first + unpack.tile_tokens(tl.arange(0, TOKENS), HELD)
            b_first_row = (i_token - length + query_length) * GROUP
            b_scores = tl.where(b_first_row[:, None] <= i_row[None, :], b_scores, -float("inf"))

        b_top = tl.max(b_scores, 0)
        b_new_peak = tl.maximum(b_peak, b_top)
        b_decay, b_peak = tl.exp2(b_peak - b_new_peak), b_new_peak
        b_total *= b_decay[None, None, :]
        b_offset *= b_decay[None, None, :]
        b_out *= b_decay[None, :]
        if True if p_tiles is None else (turn >= begin) & (tl.max(b_top - b_peak) >= negligible):
            b_weights = tl.exp2(b_scores - b_peak[None, :])
            b_total += _column_sums(b_weights * (1 / b_scale)[:, None])
            b_offset += _column_sums(b_weights * (b_middle * (1 / b_scale))[:, None])
            b_codes = unpack.operand_order(unpack.values(tile, G, TOKENS), 4, HELD)
            b_out = tl.dot(b_codes, b_weights.to(tl.float16), b_out)
        else:
            skipped += turn >= begin

    if p_tiles is not None:
        tl.atomic_add(p_tiles + 1, skipped, sem="relaxed")
    # Only a row that saw no token has no weight.
    b_sum = tl.maximum(tl.sum(tl.sum(b_total, 1), 0), 1e-30)
    b_out = (b_out + tl.sum(tl.sum(b_offset, 1), 0)[None, :]) * (1 / b_sum)[None, :]
    # Partial results are [KV heads, splits, query tokens, GROUP], so a program's are together.
    i_first = ((i_kv_head * splits + i_split).to(tl.int64) * query_tokens + query_start) * GROUP
    tl.store(p_log_weight + i_first + i_row, b_peak + tl.log2(b_sum), b_row_live)
    p_rows = p_partial + i_first * WIDTH + i_row * WIDTH
    tl.store(p_rows[None, :] + i_column[:, None], b_out, b_row_live[None, :])


@triton.jit(
    do_not_specialize=["splits", "requests"],
    do_not_specialize_on_alignment=["p_query_starts", "p_lengths"],
)
def merge_splits(
    p_partial: tl.tensor,
    p_log_weight: tl.tensor,
    p_query_starts: tl.tensor,
    p_lengths: tl.tensor,
    p_out: tl.tensor,
    p_tiles: tl.tensor,
    p_tiles_on_host: tl.tensor,
    splits: tl.tensor,
    requests: tl.tensor,
    out_stride: tl.tensor,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    TOKENS: tl.constexpr,
    SPLITS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Weigh the splits of one row by their share of the softmax. Padding rows become zero."""
    i_query_token, i_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    length = 0
    for first in range(0, requests, 128):
        i_request = first + tl.arange(0, 128)
        b_real = i_request < requests
        b_starts = tl.load(p_query_starts + i_request, b_real, 0)
        b_ends = tl.load(p_query_starts + i_request + 1, b_real, 0)
        b_owner = (b_starts <= i_query_token) & (i_query_token < b_ends)
        length += tl.sum(tl.where(b_owner, tl.load(p_lengths + i_request, b_real, 0), 0))
    used = tl.cdiv(length, _split_span(length, splits, TOKENS))

    i_column = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    i_split = tl.arange(0, SPLITS)
    i_span = (i_head // GROUP * splits + i_split).to(tl.int64)
    i_partial = (i_span * tl.num_programs(0) + i_query_token) * GROUP + i_head % GROUP
    b_log_weight = tl.load(p_log_weight + i_partial, i_split < used, NO_SCORE)
    p_partials = p_partial + i_partial[:, None] * triton.next_power_of_2(D) + i_column[None, :]
    b_partial = tl.load(p_partials, (i_split < used)[:, None], 0)
    b_weight = tl.exp2(b_log_weight - tl.max(b_log_weight))
    b_out = tl.sum(b_weight[:, None] * b_partial, 0) / tl.sum(b_weight)
    i_element = unpack.value_columns(i_column, D)
    tl.store(p_out + i_query_token * out_stride + i_head * D + i_element, b_out, i_element < D)
    if p_tiles is not None:  # noqa: SIM102
        if i_query_token + i_head + tl.program_id(2) == 0:
            tl.store(p_tiles_on_host + tl.arange(0, 2), tl.load(p_tiles + tl.arange(0, 2)))
