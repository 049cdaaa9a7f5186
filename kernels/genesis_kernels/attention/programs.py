"""The attention loop of `split.split_attention`, for every format of cache.

A row is one query head of one query token. A program holds its rows in one or two parts, because
each must be a power of two: 24 rows are 16 and 8. `lse` is a log-sum-exp in base 2.
"""

# Triton has no lists, so tuples grow and change their type.
# mypy: disable-error-code="assignment, misc"

import triton
import triton.language as tl

from genesis_kernels.attention import rows, shares, sight, softmax, tiles
from genesis_kernels.attention.bits import quick_log2
from genesis_kernels.attention.operands import token_offsets

# What of the next tile is loaded into registers while this one is multiplied.
NOTHING, KEYS, BOTH = map(tl.constexpr, range(3))


@triton.jit
def _score(
    b_keys: tl.tensor,
    b_query: tl.tensor,
    scales: tl.tuple,
    score_scale: tl.tensor,
    SOFT_CAP: tl.constexpr,
) -> tl.tensor:
    b_scores = tl.dot(b_keys, b_query)
    if len(scales) == 0:
        b_scores = softmax.to_base_2(b_scores, score_scale, SOFT_CAP)
    else:
        b_scores = softmax.to_base_2(b_scores, (scales[0] * score_scale)[:, None], SOFT_CAP)
        # The value's scale joins the weight, so the second product takes bare codes.
        b_scores += quick_log2(scales[1])[:, None]
    return b_scores


# A step's requests are slices of the batch, which start at any address.
@triton.jit(
    do_not_specialize=[
        "num_reqs",
        "num_shares",
        "max_query_len",
        "block_table_stride",
        "tokens_back",
        "tokens_ahead",
        "num_ranges",
        "image_tokens_back",
        "min_seq_len",
    ],
    do_not_specialize_on_alignment=["p_block_table", "p_query_start_loc", "p_seq_lens", "p_images"],
)
def attend_split(
    p_query: tl.tensor,
    p_kv_cache: tl.tensor,
    p_block_table: tl.tensor,
    p_query_start_loc: tl.tensor,
    p_seq_lens: tl.tensor,
    p_images: tl.tensor,
    p_key_table: tl.tensor,
    p_value_scale: tl.tensor,
    p_out: tl.tensor,
    p_partial_out: tl.tensor,
    p_lse: tl.tensor,
    p_token_splits: tl.tensor,
    p_tile_counts: tl.tensor,
    score_scale: tl.tensor,
    num_reqs: tl.tensor,
    num_shares: tl.tensor,
    max_query_len: tl.tensor,
    query_stride: tl.tensor,
    out_stride: tl.tensor,
    block_table_stride: tl.tensor,
    tokens_back: tl.tensor,
    tokens_ahead: tl.tensor,
    num_ranges: tl.tensor,
    image_tokens_back: tl.tensor,
    threshold: tl.tensor,
    scale_factor: tl.tensor,
    min_seq_len: tl.tensor,
    CACHE: tl.constexpr,
    TILE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    SOFT_CAP: tl.constexpr,
) -> None:
    """Attends over one split of one KV head, for a tile of rows.

    Each cached token is unpacked once for all of those rows. Both products are transposed, so
    the few rows take the tensor core's narrow side. If `p_tile_counts` is given, the values of
    tiles with negligible weight are skipped, and the tiles seen and skipped are counted there.
    Without `p_partial_out`, no request is split.
    """
    PARTS: tl.constexpr = 2 if TILE.MORE_ROWS else 1
    ROWS: tl.constexpr = TILE.ROWS + TILE.MORE_ROWS
    i_kv_head = tl.program_id(0) % CACHE.NUM_KV_HEADS
    # The last rows see the most tokens, so they start first.
    first_row = (tl.num_programs(0) - 1 - tl.program_id(0)) // CACHE.NUM_KV_HEADS * ROWS
    i_share = tl.program_id(1)
    if p_partial_out is None:
        i_request, num_splits, i_split = i_share, 1, 0
    else:
        batch = p_query_start_loc, p_seq_lens, num_reqs, tokens_back
        i_request, num_splits, i_split = shares.find_share(batch, i_share, num_shares, TILE.TOKENS)
    query_start = tl.load(p_query_start_loc + i_request)
    query_len = tl.load(p_query_start_loc + i_request + 1) - query_start
    seq_len = tl.load(p_seq_lens + i_request)
    num_rows = query_len * GROUP_SIZE
    if (num_splits == 0) | (first_row >= num_rows):
        return

    # Partial results are [shares, KV heads, max_query_len, GROUP_SIZE].
    i_first_group = (i_share * CACHE.NUM_KV_HEADS + i_kv_head) * max_query_len
    if p_partial_out is not None:  # noqa: SIM102
        if first_row + i_kv_head + i_split == 0:
            for i_token in range(query_len):
                p_splits = p_token_splits + 2 * (query_start + i_token)
                tl.store(p_splits, i_first_group + i_token)
                tl.store(p_splits + 1, tl.where(seq_len > 0, num_splits, 0))
    if seq_len == 0:
        return

    request = seq_len, query_len, tokens_back, tokens_ahead
    parts = (first_row + tl.arange(0, TILE.ROWS),)
    if TILE.MORE_ROWS:
        parts += (first_row + TILE.ROWS + tl.arange(0, TILE.MORE_ROWS),)
    first, end = sight.bounds(request, first_row, ROWS, GROUP_SIZE)
    images = (), ()
    if p_images is not None:
        images = ()
        p_ranges = p_images + i_request * num_ranges * 2
        for i in tl.static_range(PARTS):
            o_query_token = parts[i] // GROUP_SIZE
            image = sight.find_image(
                p_ranges, num_ranges, image_tokens_back, request, o_query_token
            )
            first, end = tl.minimum(first, tl.min(image[0])), tl.maximum(end, tl.max(image[1]))
            images += (image,)
    split_start, split_end = shares.split_bounds(first, end, i_split, num_splits, TILE.TOKENS)
    p_head = p_kv_cache.to(tl.pointer_type(tl.uint32)) + i_kv_head.to(tl.int64) * CACHE.HEAD_STRIDE
    p_blocks = p_block_table + i_request.to(tl.int64) * block_table_stride
    span = p_head, p_blocks, first, tl.maximum(split_end, 1)
    if TILE.PREFETCH != NOTHING:
        tile = tiles.locate(span, split_start, CACHE, TILE)
        fetched_keys = tiles.fetch_keys(tile, CACHE, TILE)
    if TILE.PREFETCH == BOTH:
        fetched_values = tiles.fetch_values(tile, CACHE, TILE)
    codebook, key_scale, value_scale = tiles.load_constants(p_key_table, p_value_scale, CACHE)
    score_scale *= key_scale

    o_head = i_kv_head * (GROUP_SIZE * CACHE.D)
    p_group = p_query + query_start.to(tl.int64) * query_stride + o_head
    queries = ()
    states = ()
    for i in tl.static_range(PARTS):
        queries += (
            rows.load_query(p_group, parts[i], num_rows, query_stride, GROUP_SIZE, CACHE, TILE),
        )
        states += (softmax.start(parts[i] < num_rows, TILE.TOKENS, TILE.PADDED_D),)

    log2_threshold = -float("inf")
    num_skipped = 0
    loop_start = split_start
    if p_tile_counts is not None:
        tl.atomic_add(p_tile_counts, tl.cdiv(split_end - split_start, TILE.TOKENS), sem="relaxed")
        if (threshold + scale_factor > 0) & (seq_len >= min_seq_len):
            log2_threshold = tl.minimum(tl.log2(threshold + scale_factor / seq_len), 0)
            # An extra iteration scores the context's first tile, where attention sinks lie.
            loop_start = tl.maximum(split_start - TILE.TOKENS, 0)

    for position in tl.range(loop_start, split_end, TILE.TOKENS, num_stages=TILE.STAGES):
        tile_start = position
        if p_tile_counts is not None:
            tile_start = tl.where(position < split_start, 0, position)
        if TILE.PREFETCH == NOTHING:
            tile = tiles.locate(span, tile_start, CACHE, TILE)
            fetched_keys = tiles.fetch_keys(tile, CACHE, TILE)
        else:
            next_tile = tiles.locate(span, tile_start + TILE.TOKENS, CACHE, TILE)
        b_keys, scales = tiles.unpack_keys(fetched_keys, codebook, CACHE, TILE)
        scores = ()
        for i in tl.static_range(PARTS):
            scores += (_score(b_keys, queries[i], scales, score_scale, SOFT_CAP),)
        # The next loads take the registers that the product has just freed.
        if TILE.PREFETCH == BOTH:
            fetched_keys = tiles.fetch_keys(next_tile, CACHE, TILE)
        elif p_tile_counts is None:
            fetched_values = tiles.fetch_values(tile, CACHE, TILE)

        if TILE.MASKS_EVERY_TILE:
            needs_mask: tl.constexpr = True
        else:
            needs_mask = sight.is_edge(request, tile_start, first_row, ROWS, GROUP_SIZE, TILE)
        if needs_mask:
            o_token = tile_start + token_offsets(tl.arange(0, TILE.TOKENS), TILE.K_WIDTH)
            seen = ()
            for i in tl.static_range(PARTS):
                seen += (
                    sight.hide_unseen(scores[i], o_token, parts[i], request, images[i], GROUP_SIZE),
                )
            scores = seen
        if TILE.RESCALES_EVERY_TILE:
            needs_rescale: tl.constexpr = True
        else:
            needs_rescale = softmax.is_outgrown(states, scores)
        if needs_rescale:
            rescaled = ()
            for i in tl.static_range(PARTS):
                b_tile_max = tl.max(scores[i], 0)
                rescaled += (softmax.rescale(states[i], b_tile_max),)
            states = rescaled

        if p_tile_counts is None:
            # A compile-time constant, so that the dense kernel has no branch.
            keep_values: tl.constexpr = True
        else:
            tl.static_assert(PARTS == 1)
            is_heavy = tl.max(b_tile_max - states[0][0]) >= log2_threshold
            keep_values = (position >= split_start) & is_heavy
        if TILE.PREFETCH == KEYS:
            fetched_keys = tiles.fetch_keys(next_tile, CACHE, TILE)
            tile = next_tile
        if keep_values:
            # All weights come before the products, so the warps exchange them behind one barrier.
            weighed = ()
            for i in tl.static_range(PARTS):
                weighed += (softmax.weigh(states[i], scores[i], scales, b_keys.dtype),)
            if p_tile_counts is not None:
                # Only now, so that a skipped tile's values are never read.
                fetched_values = tiles.fetch_values(tile, CACHE, TILE)
            b_values = tiles.unpack_values(fetched_values, CACHE, TILE)
            added = ()
            for i in tl.static_range(PARTS):
                added += (softmax.add(weighed[i][0], weighed[i][1], b_values),)
            states = added
        else:
            num_skipped += position >= split_start
        if TILE.PREFETCH == BOTH:
            fetched_values = tiles.fetch_values(next_tile, CACHE, TILE)

    if p_tile_counts is not None:
        tl.atomic_add(p_tile_counts + 1, num_skipped, sem="relaxed")
    for i in tl.static_range(PARTS):
        b_out, b_lse = softmax.finish(states[i], value_scale, CACHE.FORMAT == "turboquant")
        b_out = tiles.to_columns(b_out, CACHE, TILE)
        part_start = first_row + i * TILE.ROWS
        if num_splits == 1:
            p_rows = p_out + query_start.to(tl.int64) * out_stride + o_head
            rows.store(p_rows, b_out, part_start, num_rows, out_stride, GROUP_SIZE, CACHE, TILE)
        elif p_partial_out is not None:
            i_first_partial = i_first_group.to(tl.int64) * GROUP_SIZE
            tl.store(p_lse + i_first_partial + parts[i], b_lse, parts[i] < num_rows)
            p_partials = p_partial_out + i_first_partial * CACHE.D
            rows.store(p_partials, b_out, part_start, num_rows, CACHE.D, 1, CACHE, TILE)
