"""The three launches of `attention.attend`: rotate the query, attend in splits, merge them.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data. Scores are in units of log 2.
"""

import triton
import triton.language as tl

from genesis_kernels.turboquant import unpack

# Finite, so that a row that has seen no token yet does not compute inf - inf.
NO_SCORE = tl.constexpr(-1e30)


@triton.jit(do_not_specialize=["rows"])
def rotate_query(
    p_query: tl.tensor,
    p_rotated: tl.tensor,
    rows: tl.tensor,
    query_stride: tl.tensor,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Rotate the query as the keys were, which leaves their dot products unchanged."""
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


@triton.jit(do_not_specialize=["splits", "table_stride"])
def attend_split(
    p_query: tl.tensor,
    p_cache: tl.tensor,
    p_page_table: tl.tensor,
    p_query_starts: tl.tensor,
    p_lengths: tl.tensor,
    p_centroids: tl.tensor,
    p_partial: tl.tensor,
    p_log_weight: tl.tensor,
    score_scale: tl.tensor,
    splits: tl.tensor,
    query_stride: tl.tensor,
    table_stride: tl.tensor,
    PAGE_STRIDE: tl.constexpr,
    TOKEN_STRIDE: tl.constexpr,
    HEAD_STRIDE: tl.constexpr,
    PAGE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    KEY_BITS: tl.constexpr,
    VALUE_BITS: tl.constexpr,
    VALUES_AT: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
) -> None:
    """One KV head over one span of the context, for a tile of (query token, query head) rows.

    Each cached token is unpacked once for all of those rows. Both products are transposed, so
    the few rows take the tensor core's narrow side. The cache's strides count 16-bit words.
    """
    i_kv_head, i_row_tile = tl.program_id(0) % KV_HEADS, tl.program_id(0) // KV_HEADS
    i_split, i_request = tl.program_id(1), tl.program_id(2).to(tl.int64)
    query_start = tl.load(p_query_starts + i_request)
    query_length = tl.load(p_query_starts + i_request + 1) - query_start
    length = tl.load(p_lengths + i_request)
    span = _split_span(length, splits, TOKENS)
    begin = i_split * span
    end = tl.minimum(begin + span, length)
    if (begin >= end) | (i_row_tile * ROWS >= query_length * GROUP):
        return

    WIDTH: tl.constexpr = triton.next_power_of_2(D)
    i_row, i_column = i_row_tile * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    i_query_token = (query_start + i_row // GROUP).to(tl.int64)
    i_head = i_kv_head * GROUP + i_row % GROUP
    b_row_live = i_row < query_length * GROUP
    b_last_visible = length - query_length + i_row // GROUP
    p_rows = p_query + i_query_token * query_stride + i_head * D
    b_query = tl.load(
        p_rows[None, :] + i_column[:, None], b_row_live[None, :] & (i_column < D)[:, None], 0
    ).to(tl.float16)
    if KEY_BITS != 8:
        codebook = unpack.load_codebook(p_centroids, KEY_BITS)

    p_pages = p_page_table + i_request * table_stride
    p_head = p_cache.to(tl.pointer_type(tl.uint16)) + i_kv_head.to(tl.int64) * HEAD_STRIDE
    b_peak = tl.full([ROWS], NO_SCORE, tl.float32)
    b_total = tl.zeros([ROWS], tl.float32)
    b_out = tl.zeros([WIDTH, ROWS], tl.float32)
    for first in range(begin, end, TOKENS):
        i_tile = tl.arange(0, TOKENS)
        i_token = first + i_tile
        b_live = i_token < end
        # Codes are read unmasked: dead tokens fall inside a real page, and any code is finite.
        if PAGE % TOKENS == 0:
            p_page = p_head + tl.load(p_pages + first // PAGE).to(tl.int64) * PAGE_STRIDE
            p_slots = p_page + first % PAGE * TOKEN_STRIDE + i_tile * TOKEN_STRIDE
        else:
            i_page = tl.load(p_pages + tl.minimum(i_token, end - 1) // PAGE).to(tl.int64)
            p_slots = p_head + i_page * PAGE_STRIDE + i_token % PAGE * TOKEN_STRIDE

        if KEY_BITS == 8:
            b_keys, b_key_scale = unpack.fp8_keys(p_slots, D), score_scale
        else:
            b_keys, b_squares = unpack.coded_keys(p_slots, codebook, KEY_BITS, D)
            b_norm = tl.load(p_slots + VALUES_AT - 1).to(tl.float16, bitcast=True)
            b_key_scale = (b_norm.to(tl.float32) * tl.rsqrt(b_squares) * score_scale)[:, None]
        b_values = unpack.values(p_slots + VALUES_AT, b_live, VALUE_BITS, D)

        b_scores = tl.dot(b_keys, b_query) * b_key_scale
        b_scores = tl.where(i_token[:, None] <= b_last_visible[None, :], b_scores, -float("inf"))
        b_new_peak = tl.maximum(b_peak, tl.max(b_scores, 0))
        b_weights = tl.exp2(b_scores - b_new_peak[None, :])
        b_decay = tl.exp2(b_peak - b_new_peak)
        b_total = b_total * b_decay + tl.sum(b_weights, 0)
        b_out = tl.dot(tl.trans(b_values), b_weights.to(tl.float16), b_out * b_decay[None, :])
        b_peak = b_new_peak

    # The peak's own weight is 1, so only a row that saw no token is below it.
    b_total = tl.maximum(b_total, 1.0)
    i_partial = (i_query_token * (KV_HEADS * GROUP) + i_head) * splits + i_split
    tl.store(p_log_weight + i_partial, b_peak + tl.log2(b_total), b_row_live)
    tl.store(
        p_partial + i_partial[None, :] * D + i_column[:, None],
        b_out / b_total[None, :],
        b_row_live[None, :] & (i_column < D)[:, None],
    )


@triton.jit(do_not_specialize=["splits", "requests"])
def merge_splits(
    p_partial: tl.tensor,
    p_log_weight: tl.tensor,
    p_query_starts: tl.tensor,
    p_lengths: tl.tensor,
    p_out: tl.tensor,
    splits: tl.tensor,
    requests: tl.tensor,
    out_stride: tl.tensor,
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
    i_partial = (i_query_token * tl.num_programs(1) + i_head) * splits + i_split
    b_log_weight = tl.load(p_log_weight + i_partial, i_split < used, NO_SCORE)
    b_partial = tl.load(
        p_partial + i_partial[:, None] * D + i_column[None, :],
        (i_split < used)[:, None] & (i_column < D)[None, :],
        0,
    )
    b_weight = tl.exp2(b_log_weight - tl.max(b_log_weight))
    b_out = tl.sum(b_weight[:, None] * b_partial, 0) / tl.sum(b_weight)
    p_row = p_out + i_query_token * out_stride + i_head * D
    tl.store(p_row + unpack.value_columns(i_column), b_out, i_column < D)
