"""The Triton kernels of the head. `ops` says what each does.

Prefixes: `i_` is an index, `p_` a pointer and `b_` a block of data.
"""

import triton
import triton.language as tl

from genesis_kernels.head import rough

MID_CODE = tl.constexpr(rough.MID_CODE)
ROTATION_SIZE = tl.constexpr(rough.ROTATION_SIZE)
DEMOTION = tl.constexpr(rough.DEMOTION)
COOLING = tl.constexpr(rough.COOLING)
SEEN_HEAT = tl.constexpr(rough.SEEN_HEAT)
HEAT_RESOLUTION = tl.constexpr(rough.HEAT_RESOLUTION)
NEGATIVE_INFINITY = tl.constexpr(float("-inf"))
# The interpreter cannot run PTX.
PTX = tl.constexpr(not triton.knobs.runtime.interpret)
# Per row: the step of its INT8 inputs, what to add to its products, and the mean row's logit.
NUM_TERMS = tl.constexpr(3)


@triton.jit
def quantise_hidden(
    p_hidden: tl.tensor,
    p_mean: tl.tensor,
    p_column_scales: tl.tensor,
    p_rotation: tl.tensor,
    p_inputs: tl.tensor,
    p_terms: tl.tensor,
    sigmas: tl.tensor,
    HIDDEN_SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    NUM_BLOCKS: tl.constexpr,
) -> None:
    i_row = tl.program_id(0)
    i_lane = tl.arange(0, ROTATION_SIZE)
    i_column = tl.arange(0, NUM_BLOCKS)[:, None] * ROTATION_SIZE + i_lane[None, :]
    b_mask = i_column < HIDDEN_SIZE
    b_hidden = tl.load(p_hidden + i_row * HIDDEN_SIZE + i_column, b_mask, 0).to(tl.float32)
    offset = tl.sum(b_hidden * tl.load(p_mean + i_column, b_mask, 0))
    b_scaled = b_hidden * tl.load(p_column_scales + i_column, b_mask, 0)
    b_rotation = tl.load(p_rotation + i_lane[:, None] * ROTATION_SIZE + i_lane[None, :])
    # Within one, float16 neither overflows nor adds an error that counts beside INT8's.
    largest = tl.maximum(tl.max(tl.abs(b_scaled)), 1e-30)
    b_rotated = largest * tl.dot((b_scaled / largest).to(tl.float16), b_rotation.to(tl.float16))

    step = tl.maximum(tl.max(tl.abs(b_rotated)), 1e-30) / 127
    b_inputs = tl.floor(b_rotated / step + 0.5)
    tl.store(
        p_inputs + i_row * PADDED_SIZE + i_column, b_inputs.to(tl.int8), i_column < PADDED_SIZE
    )

    # Both roundings are uniform within a step, which has a variance of 1/12.
    input_variance = PADDED_SIZE * MID_CODE * MID_CODE * step * step
    sigma = tl.sqrt((tl.sum(b_rotated * b_rotated) + input_variance) / 12)
    p_row_terms = p_terms + i_row * NUM_TERMS
    tl.store(p_row_terms, step)
    tl.store(p_row_terms + 1, sigmas * sigma - MID_CODE * step * tl.sum(b_inputs))
    tl.store(p_row_terms + 2, offset)


@triton.jit
def _split_nibbles(b_codes: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    if PTX:
        # Four bytes per instruction. Triton would take them one at a time.
        b_low, b_high = tl.inline_asm_elementwise(
            "{ .reg .b32 t; shr.b32 t, $2, 4; and.b32 $0, $2, 0x0f0f0f0f; "
            "and.b32 $1, t, 0x0f0f0f0f; }",
            "=r,=r,r",
            [b_codes],
            dtype=(tl.int8, tl.int8),
            is_pure=True,
            pack=4,
        )
    else:
        b_low = (b_codes & 15).to(tl.int8)
        b_high = (b_codes >> 4).to(tl.int8)
    return b_low, b_high


@triton.jit(do_not_specialize=["num_rows"])
def score_codes(
    p_codes: tl.tensor,
    p_steps: tl.tensor,
    p_inputs: tl.tensor,
    p_terms: tl.tensor,
    p_ids: tl.tensor | None,
    p_logits: tl.tensor,
    logits_stride: tl.tensor,
    num_rows: tl.tensor,
    num_tokens: tl.tensor,
    ROW_BYTES: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_BYTES: tl.constexpr,
) -> None:
    # Programs that share codes are neighbours, so the codes leave memory once.
    i_row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    i_place = tl.program_id(1) * BLOCK_TOKENS + tl.arange(0, BLOCK_TOKENS)
    b_is_row = i_row < num_rows
    b_is_token = i_place < num_tokens
    i_token = tl.minimum(i_place, num_tokens - 1)
    if p_ids is not None:
        i_token = tl.load(p_ids + i_token)

    i_byte = tl.arange(0, BLOCK_BYTES)
    p_tile = p_codes + i_token.to(tl.int64)[:, None] * ROW_BYTES + i_byte[None, :]
    p_low = p_inputs + i_row[None, :] * (2 * ROW_BYTES) + i_byte[:, None]
    b_products = tl.zeros((BLOCK_TOKENS, BLOCK_ROWS), tl.int32)
    for first_byte in range(0, ROW_BYTES, BLOCK_BYTES):
        b_low, b_high = _split_nibbles(tl.load(p_tile + first_byte))
        b_low_inputs = tl.load(p_low + first_byte, b_is_row[None, :], 0)
        b_high_inputs = tl.load(p_low + ROW_BYTES + first_byte, b_is_row[None, :], 0)
        b_products = tl.dot(b_low, b_low_inputs, b_products, out_dtype=tl.int32)
        b_products = tl.dot(b_high, b_high_inputs, b_products, out_dtype=tl.int32)

    p_row_terms = p_terms + i_row * NUM_TERMS
    b_input_steps = tl.load(p_row_terms, b_is_row, 0)[None, :]
    b_shifts = tl.load(p_row_terms + 1, b_is_row, 0)[None, :]
    b_offsets = tl.load(p_row_terms + 2, b_is_row, 0)[None, :]
    b_steps = tl.load(p_steps + i_token)[:, None]
    b_logits = (b_products.to(tl.float32) * b_input_steps + b_shifts) * b_steps + b_offsets
    p_out = p_logits + i_row.to(tl.int64)[None, :] * logits_stride + i_token[:, None]
    tl.store(p_out, b_logits, b_is_token[:, None] & b_is_row[None, :])


@triton.jit
def _slice_tokens(BLOCK: tl.constexpr) -> tl.tensor:
    """Returns the ids of this program's slice. The last of them lie past the vocabulary."""
    return tl.program_id(0) + tl.arange(0, BLOCK) * tl.num_programs(0)


@triton.jit
def _exact_logit(
    p_weight: tl.tensor, i_token: tl.tensor, p_state: tl.tensor, HIDDEN_SIZE: tl.constexpr
) -> tl.tensor:
    i_column = tl.arange(0, triton.next_power_of_2(HIDDEN_SIZE))
    b_mask = i_column < HIDDEN_SIZE
    b_weight = tl.load(p_weight + i_token.to(tl.int64) * HIDDEN_SIZE + i_column, b_mask, 0)
    b_state = tl.load(p_state + i_column, b_mask, 0)
    return tl.sum(b_weight.to(tl.float32) * b_state.to(tl.float32)).to(b_state.dtype)


@triton.jit
def rescore_best(
    p_logits: tl.tensor,
    p_ranking: tl.tensor,
    p_weight: tl.tensor,
    p_hidden: tl.tensor,
    p_listed_ids: tl.tensor,
    p_listed_logits: tl.tensor,
    logits_stride: tl.tensor,
    ranking_stride: tl.tensor,
    num_tokens: tl.tensor,
    HIDDEN_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i_row = tl.program_id(1).to(tl.int64)
    i_token = _slice_tokens(BLOCK)
    p_ranks = p_ranking + i_row * ranking_stride + i_token
    b_ranks = tl.load(p_ranks, i_token < num_tokens, NEGATIVE_INFINITY).to(tl.float32)
    b_ranks = tl.where(b_ranks == b_ranks, b_ranks, NEGATIVE_INFINITY)
    best_rank, i_place = tl.max(b_ranks, 0, return_indices=True)
    i_best = tl.program_id(0) + i_place * tl.num_programs(0)

    logit = _exact_logit(p_weight, i_best, p_hidden + i_row * HIDDEN_SIZE, HIDDEN_SIZE)
    is_allowed = best_rank > NEGATIVE_INFINITY
    tl.store(p_logits + i_row * logits_stride + i_best, logit, is_allowed)
    i_out = i_row * tl.num_programs(0) + tl.program_id(0)
    tl.store(p_listed_ids + i_out, i_best)
    tl.store(p_listed_logits + i_out, tl.where(is_allowed, logit.to(tl.float32), best_rank))


@triton.jit(
    do_not_specialize=["cutoff_stride", "call"], do_not_specialize_on_alignment=["p_cutoff"]
)
def rescore_doubtful(
    p_logits: tl.tensor,
    p_ranking: tl.tensor,
    p_weight: tl.tensor,
    p_hidden: tl.tensor,
    p_listed_ids: tl.tensor,
    p_cutoff: tl.tensor,
    p_counts: tl.tensor,
    p_last_call: tl.tensor,
    logits_stride: tl.tensor,
    ranking_stride: tl.tensor,
    cutoff_stride: tl.tensor,
    num_tokens: tl.tensor,
    call: tl.tensor,
    HIDDEN_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    i_row = tl.program_id(1).to(tl.int64)
    # Not a slice but runs of neighbouring tokens, so that whole memory sectors are written.
    num_slices = tl.num_programs(0)
    i_token = _slice_tokens(BLOCK // RUN)[:, None] * RUN + tl.arange(0, RUN)[None, :]
    i_listed = tl.load(p_listed_ids + i_row * num_slices + i_token % num_slices)
    b_is_unlisted = (i_token < num_tokens) & (i_token != i_listed)
    p_ranks = p_ranking + i_row * ranking_stride + i_token
    b_ranks = tl.load(p_ranks, b_is_unlisted, NEGATIVE_INFINITY).to(tl.float32)
    p_row_logits = p_logits + i_row * logits_stride
    b_bounds = tl.load(p_row_logits + i_token, b_is_unlisted).to(tl.float32)
    b_is_doubtful = b_ranks > tl.load(p_cutoff + i_row * cutoff_stride)
    num_doubtful = tl.sum(b_is_doubtful.to(tl.int32))

    b_is_out = b_is_unlisted & ~b_is_doubtful
    tl.store(p_row_logits + i_token, b_bounds - DEMOTION, b_is_out)
    i_doubtful = tl.where(b_is_doubtful, i_token, num_tokens)
    i_last = -1
    for _ in range(num_doubtful):
        i_last = tl.min(tl.where(i_doubtful > i_last, i_doubtful, num_tokens))
        logit = _exact_logit(p_weight, i_last, p_hidden + i_row * HIDDEN_SIZE, HIDDEN_SIZE)
        tl.store(p_row_logits + i_last, logit)

    if num_doubtful > 0:
        tl.atomic_add(p_counts + 1, num_doubtful.to(tl.int64), sem="relaxed")
        if tl.atomic_xchg(p_last_call + i_row, call, sem="relaxed") != call:
            tl.atomic_add(p_counts, 1, sem="relaxed")


@triton.jit(
    do_not_specialize=["num_rows", "num_seen", "first_id"],
    do_not_specialize_on_alignment=["p_seen_ids"],
)
def update_hot_tokens(
    p_heat: tl.tensor,
    p_hot_ids: tl.tensor,
    p_logits: tl.tensor,
    p_seen_ids: tl.tensor,
    logits_stride: tl.tensor,
    num_rows: tl.tensor,
    num_seen: tl.tensor,
    first_id: tl.tensor,
    num_tokens: tl.tensor,
    PER_SLICE: tl.constexpr,
    BLOCK: tl.constexpr,
    KEY_BITS: tl.constexpr,
) -> None:
    i_slice = tl.program_id(0)
    num_slices = tl.num_programs(0)
    for first_seen in range(0, num_seen, 1024):
        i_place = first_seen + tl.arange(0, 1024)
        i_seen = tl.load(p_seen_ids + i_place, i_place < num_seen, -1) - first_id
        b_is_ours = (i_seen >= 0) & (i_seen < num_tokens) & (i_seen % num_slices == i_slice)
        tl.store(p_heat + i_seen, SEEN_HEAT, b_is_ours)
    tl.debug_barrier()

    i_token = _slice_tokens(BLOCK)
    b_mask = i_token < num_tokens
    slice_size = tl.sum(b_mask.to(tl.float32))
    b_heat = tl.maximum(tl.load(p_heat + i_token, b_mask, 0) - COOLING, 0)
    p_ratings = p_logits + i_token
    for _ in range(num_rows):
        b_ratings = tl.load(p_ratings, b_mask, 0).to(tl.float32)
        b_surplus = b_ratings - tl.sum(b_ratings) / slice_size
        # Unlike a maximum, this never lets a NaN in.
        b_heat = tl.where(b_surplus > b_heat, tl.minimum(b_surplus, SEEN_HEAT), b_heat)
        p_ratings += logits_stride
    tl.store(p_heat + i_token, b_heat, b_mask)

    # The keys are distinct, so a search bit by bit finds the least that is kept.
    b_keys = (b_heat * HEAT_RESOLUTION).to(tl.int32) * BLOCK + (BLOCK - 1 - tl.arange(0, BLOCK))
    b_keys = tl.where(b_mask, b_keys, -1)
    least_key = 0
    for i_bit in range(KEY_BITS):
        trial_key = least_key | (1 << (KEY_BITS - 1 - i_bit))
        if tl.sum((b_keys >= trial_key).to(tl.int32)) >= PER_SLICE:
            least_key = trial_key
    b_is_hot = b_keys >= least_key
    i_out = tl.cumsum(b_is_hot.to(tl.int32)) - 1
    tl.store(p_hot_ids + i_out * num_slices + i_slice, i_token, b_is_hot)
