"""The kernels of `attention.paged_attention`: rotate the query, attend in splits, merge them.

Scores and their log-sum-exp (`lse`) are in base 2.
"""

import triton
import triton.language as tl

from genesis_kernels.turboquant import unpack

# Finite, so that a row that has seen no token yet does not compute inf - inf.
MIN_SCORE = tl.constexpr(-1e30)


@triton.jit(do_not_specialize=["num_rows"])
def rotate(
    p_input: tl.tensor,
    p_rotated: tl.tensor,
    num_rows: tl.tensor,
    input_stride: tl.tensor,
    NUM_HEADS: tl.constexpr,
    D: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Applies the Hadamard rotation of coded keys to each row.

    The rotation is its own inverse, so this both rotates a query and rotates keys back.
    """
    o_row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    o_in = tl.arange(0, D)
    o_out = tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    m_row = (o_row < num_rows)[:, None]
    p_rows = p_input + o_row // NUM_HEADS * input_stride + o_row % NUM_HEADS * D
    b_input = tl.load(p_rows[:, None] + o_in[None, :], m_row, 0).to(tl.float16)
    # Entry (i, j) of the Hadamard matrix is negative when i & j has an odd number of bits set.
    b_bits = o_in[:, None] & o_out[None, :]
    b_odd = (0x6996 >> ((b_bits ^ (b_bits >> 4)) & 15)) & 1
    b_rotated = tl.dot(b_input, (1 - 2 * b_odd).to(tl.float16)) * D**-0.5
    tl.store(p_rotated + o_row[:, None] * D + o_out[None, :], b_rotated, m_row)


@triton.jit
def _tokens_per_split(
    seq_len: tl.tensor, num_splits: tl.tensor, TILE_TOKENS: tl.constexpr
) -> tl.tensor:
    """Returns a whole number of tiles, so a short context leaves the last splits idle."""
    return tl.maximum(tl.cdiv(seq_len, num_splits * TILE_TOKENS), 1) * TILE_TOKENS


@triton.jit
def _column_sums(b_tile: tl.tensor) -> tl.tensor:
    """Adds the rows that one thread holds, and leaves the sum over threads for the end."""
    TILE_TOKENS: tl.constexpr = b_tile.shape[0]
    return tl.sum(tl.reshape(b_tile, [TILE_TOKENS // 16, 2, 8, b_tile.shape[1]]), 1)


# A step's requests are slices of the batch, which start at any address.
@triton.jit(
    do_not_specialize=["num_splits", "num_tokens", "block_table_stride", "min_seq_len"],
    do_not_specialize_on_alignment=["p_block_table", "p_query_start_loc", "p_seq_lens"],
)
def attend_split(
    p_query: tl.tensor,
    p_kv_cache: tl.tensor,
    p_block_table: tl.tensor,
    p_query_start_loc: tl.tensor,
    p_seq_lens: tl.tensor,
    p_centroids: tl.tensor,
    p_partial_out: tl.tensor,
    p_lse: tl.tensor,
    p_tile_counts: tl.tensor,
    score_scale: tl.tensor,
    num_splits: tl.tensor,
    num_tokens: tl.tensor,
    query_stride: tl.tensor,
    block_table_stride: tl.tensor,
    threshold: tl.tensor,
    scale_factor: tl.tensor,
    min_seq_len: tl.tensor,
    CACHE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_TOKENS: tl.constexpr,
    K_WIDTH: tl.constexpr,
    NUM_STAGES: tl.constexpr,
) -> None:
    """Attends over one split of one KV head, for a tile of (query token, query head) rows.

    Each cached token is unpacked once for all of those rows. Both products are transposed, so
    the few rows take the tensor core's narrow side. If `p_tile_counts` is given, the values of
    tiles with negligible weight are skipped, and the tiles seen and skipped are counted there.
    """
    i_kv_head = tl.program_id(0) % CACHE.NUM_KV_HEADS
    i_row_tile = tl.program_id(0) // CACHE.NUM_KV_HEADS
    i_split = tl.program_id(1)
    i_request = tl.program_id(2).to(tl.int64)
    query_start = tl.load(p_query_start_loc + i_request)
    query_len = tl.load(p_query_start_loc + i_request + 1) - query_start
    seq_len = tl.load(p_seq_lens + i_request)
    split_len = _tokens_per_split(seq_len, num_splits, TILE_TOKENS)
    split_start = i_split * split_len
    split_end = tl.minimum(split_start + split_len, seq_len)
    if (split_start >= split_end) | (i_row_tile * TILE_ROWS >= query_len * GROUP_SIZE):
        return

    PADDED_D: tl.constexpr = triton.next_power_of_2(CACHE.D)
    o_row = i_row_tile * TILE_ROWS + tl.arange(0, TILE_ROWS)
    o_column = tl.arange(0, PADDED_D)
    m_row = o_row < query_len * GROUP_SIZE
    p_query += query_start.to(tl.int64) * query_stride + i_kv_head * (GROUP_SIZE * CACHE.D)
    p_rows = p_query + (o_row // GROUP_SIZE * query_stride + o_row % GROUP_SIZE * CACHE.D)
    b_query = tl.load(
        p_rows[:, None] + o_column[None, :], m_row[:, None] & (o_column < CACHE.D)[None, :], 0
    )
    KEY_RUN: tl.constexpr = unpack.key_run_length(CACHE)
    b_query = tl.trans(unpack.to_operand_order(b_query.to(tl.float16), KEY_RUN, K_WIDTH))
    codebook = unpack.load_codebook(p_centroids, CACHE)

    p_block_table_row = p_block_table + i_request * block_table_stride
    p_head = p_kv_cache.to(tl.pointer_type(tl.uint32)) + i_kv_head * CACHE.SUB_BLOCK_WORDS
    # A padding row starts so high that it never asks for work.
    b_max = tl.where(m_row, MIN_SCORE, -MIN_SCORE)
    log2_threshold = -float("inf")
    num_skipped = 0
    loop_start = split_start
    if p_tile_counts is not None:
        tl.atomic_add(p_tile_counts, tl.cdiv(split_end - split_start, TILE_TOKENS), sem="relaxed")
        if (threshold + scale_factor > 0) & (seq_len >= min_seq_len):
            log2_threshold = tl.minimum(tl.log2(threshold + scale_factor / seq_len), 0)
            # An extra iteration scores the context's first tile, where attention sinks lie.
            loop_start = tl.maximum(split_start - TILE_TOKENS, 0)

    b_weight_sum = tl.zeros([TILE_TOKENS // 16, 8, TILE_ROWS], tl.float32)
    b_midpoint_sum = tl.zeros([TILE_TOKENS // 16, 8, TILE_ROWS], tl.float32)
    b_acc = tl.zeros([PADDED_D, TILE_ROWS], tl.float32)
    for position in tl.range(loop_start, split_end, TILE_TOKENS, num_stages=NUM_STAGES):
        tile_start = position
        if p_tile_counts is not None:
            tile_start = tl.where(position < split_start, 0, position)
        tile = p_head, p_block_table_row, tile_start, split_end
        b_factor, b_scale, b_midpoint = unpack.load_token_scales(tile, CACHE, TILE_TOKENS, K_WIDTH)
        b_keys = unpack.load_keys(tile, codebook, CACHE, TILE_TOKENS, K_WIDTH)
        b_scores = tl.dot(unpack.to_operand_order(b_keys, KEY_RUN, K_WIDTH), b_query)
        # The value's scale joins the weight, so the second product takes bare codes.
        b_scores = b_scores * (b_factor * score_scale)[:, None] + tl.log2(b_scale)[:, None]
        if tile_start + TILE_TOKENS > seq_len - query_len + 1:
            o_token = tile_start + unpack.token_offsets(tl.arange(0, TILE_TOKENS), K_WIDTH)
            b_first_row = (o_token - seq_len + query_len) * GROUP_SIZE
            b_scores = tl.where(b_first_row[:, None] <= o_row[None, :], b_scores, -float("inf"))

        b_tile_max = tl.max(b_scores, 0)
        b_new_max = tl.maximum(b_max, b_tile_max)
        b_rescale = tl.exp2(b_max - b_new_max)
        b_max = b_new_max
        b_weight_sum *= b_rescale[None, None, :]
        b_midpoint_sum *= b_rescale[None, None, :]
        b_acc *= b_rescale[None, :]
        if p_tile_counts is None:
            # A compile-time constant, so that the dense kernel has no branch.
            keep_values: tl.constexpr = True
        else:
            keep_values = (position >= split_start) & (tl.max(b_tile_max - b_max) >= log2_threshold)
        if keep_values:
            b_weights = tl.exp2(b_scores - b_max[None, :])
            b_weight_sum += _column_sums(b_weights * (1 / b_scale)[:, None])
            b_midpoint_sum += _column_sums(b_weights * (b_midpoint * (1 / b_scale))[:, None])
            b_codes = unpack.load_value_codes(tile, CACHE, TILE_TOKENS)
            b_codes = unpack.to_operand_order(b_codes, 4, K_WIDTH)
            b_acc = tl.dot(b_codes, b_weights.to(tl.float16), b_acc)
        else:
            num_skipped += position >= split_start

    if p_tile_counts is not None:
        tl.atomic_add(p_tile_counts + 1, num_skipped, sem="relaxed")
    # Only a row that saw no token has no weight.
    b_sum = tl.maximum(tl.sum(tl.sum(b_weight_sum, 1), 0), 1e-30)
    b_acc = (b_acc + tl.sum(tl.sum(b_midpoint_sum, 1), 0)[None, :]) * (1 / b_sum)[None, :]
    # Partial results are [KV heads, splits, tokens, GROUP_SIZE], so a program's are together.
    i_head_split = (i_kv_head * num_splits + i_split).to(tl.int64)
    i_first_row = (i_head_split * num_tokens + query_start) * GROUP_SIZE
    tl.store(p_lse + i_first_row + o_row, b_max + tl.log2(b_sum), m_row)
    p_rows = p_partial_out + i_first_row * PADDED_D + o_row * PADDED_D
    tl.store(p_rows[None, :] + o_column[:, None], b_acc, m_row[None, :])


@triton.jit(
    do_not_specialize=["num_splits", "num_reqs"],
    do_not_specialize_on_alignment=["p_query_start_loc", "p_seq_lens"],
)
def merge_splits(
    p_partial_out: tl.tensor,
    p_lse: tl.tensor,
    p_query_start_loc: tl.tensor,
    p_seq_lens: tl.tensor,
    p_out: tl.tensor,
    p_tile_counts: tl.tensor,
    p_host_tile_counts: tl.tensor,
    num_splits: tl.tensor,
    num_reqs: tl.tensor,
    out_stride: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    D: tl.constexpr,
    TILE_TOKENS: tl.constexpr,
    TILE_SPLITS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Merges one row's splits, weighted by their share of the softmax. Padding rows become zero."""
    i_query_token = tl.program_id(0).to(tl.int64)
    i_head = tl.program_id(1)
    seq_len = 0
    for first_request in range(0, num_reqs, 128):
        o_request = first_request + tl.arange(0, 128)
        m_request = o_request < num_reqs
        b_starts = tl.load(p_query_start_loc + o_request, m_request, 0)
        b_ends = tl.load(p_query_start_loc + o_request + 1, m_request, 0)
        m_owner = (b_starts <= i_query_token) & (i_query_token < b_ends)
        seq_len += tl.sum(tl.where(m_owner, tl.load(p_seq_lens + o_request, m_request, 0), 0))
    num_used_splits = tl.cdiv(seq_len, _tokens_per_split(seq_len, num_splits, TILE_TOKENS))

    o_column = tl.program_id(2) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    o_split = tl.arange(0, TILE_SPLITS)
    o_head_split = (i_head // GROUP_SIZE * num_splits + o_split).to(tl.int64)
    o_group = o_head_split * tl.num_programs(0) + i_query_token
    o_partial = o_group * GROUP_SIZE + i_head % GROUP_SIZE
    b_lse = tl.load(p_lse + o_partial, o_split < num_used_splits, MIN_SCORE)
    p_partials = p_partial_out + o_partial[:, None] * triton.next_power_of_2(D) + o_column[None, :]
    b_partial = tl.load(p_partials, (o_split < num_used_splits)[:, None], 0)
    b_weight = tl.exp2(b_lse - tl.max(b_lse))
    b_out = tl.sum(b_weight[:, None] * b_partial, 0) / tl.sum(b_weight)
    o_element = unpack.value_columns(o_column, D)
    tl.store(p_out + i_query_token * out_stride + i_head * D + o_element, b_out, o_element < D)
    if p_tile_counts is not None:  # noqa: SIM102
        if i_query_token + i_head + tl.program_id(2) == 0:
            tl.store(p_host_tile_counts + tl.arange(0, 2), tl.load(p_tile_counts + tl.arange(0, 2)))
