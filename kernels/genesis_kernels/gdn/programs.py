"""The two programs of GDN prefill.

With S the state that enters a chunk and g the running sum of its log decays:

    correction = A (v - exp(g) k S')      A = (I + beta k k' D, below the diagonal)^-1 beta
    out = exp(g) q S' + P correction      P = q k' D, on and below the diagonal
    S <- exp(g_last) S + correction' exp(g_last - g) k          D_ij = exp(g_i - g_j)

A and P do not depend on S, so `prepare_chunk` makes them for all chunks at once. `sweep` then walks
a sequence with S in registers. Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data.
"""

import triton
import triton.language as tl


@triton.jit
def _first_slot(first_token: tl.tensor, i_sequence: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    """Where a sequence's chunks begin in the scratch. The gaps save a pass over the lengths."""
    return first_token // CHUNK + i_sequence


@triton.jit
def _sequence_of(
    i_slot: tl.tensor, p_starts: tl.tensor, sequences: tl.tensor, CHUNK: tl.constexpr
) -> tl.tensor:
    begun = 0
    for first in range(0, sequences, 128):
        i_sequence = first + tl.arange(0, 128)
        b_real = i_sequence < sequences
        b_starts = tl.load(p_starts + i_sequence, b_real, 0).to(tl.int32)
        begun += tl.sum(
            (b_real & (_first_slot(b_starts, i_sequence, CHUNK) <= i_slot)).to(tl.int32)
        )
    return tl.maximum(begun - 1, 0)


@triton.jit
def _inverse(b_lower: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    """Of I plus a strictly lower matrix, by doubling the inverted blocks on the diagonal.

    Unlike a power series it has no terms that grow and cancel, so float16 is enough.
    """
    i_token = tl.arange(0, CHUNK)
    b_apart = i_token[:, None] ^ i_token[None, :]
    b_lower = b_lower.to(tl.float16)
    b_inverse = tl.where(b_apart == 0, 1, tl.where(b_apart == 1, -b_lower, 0)).to(tl.float16)
    for level in tl.static_range(1, 7):
        if (1 << level) < CHUNK:
            b_corners = tl.where(b_apart >> level == 1, -b_lower, 0).to(tl.float16)
            b_left = tl.dot(b_inverse, b_corners).to(tl.float16)
            b_inverse = tl.dot(b_left, b_inverse, b_inverse.to(tl.float32)).to(tl.float16)
    return b_inverse


@triton.jit(
    do_not_specialize=["sequences"],
    do_not_specialize_on_alignment=["p_log_decay", "p_beta", "p_starts"],
)
def prepare_chunk(
    p_query: tl.tensor,
    p_key: tl.tensor,
    p_log_decay: tl.tensor,
    p_beta: tl.tensor,
    p_starts: tl.tensor,
    p_matrices: tl.tensor,
    p_sums: tl.tensor,
    sequences: tl.tensor,
    KEY_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    K: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    i_slot, i_head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    i_sequence = _sequence_of(i_slot, p_starts, sequences, CHUNK)
    start = tl.load(p_starts + i_sequence).to(tl.int32)
    end = tl.load(p_starts + i_sequence + 1).to(tl.int32)
    first = start + (i_slot - _first_slot(start, i_sequence, CHUNK)) * CHUNK
    if (first < start) | (first >= end):
        return

    i_own = tl.arange(0, CHUNK)
    i_token, b_real = (first + i_own).to(tl.int64), first + i_own < end
    i_key = (i_token * KEY_HEADS + i_head // (HEADS // KEY_HEADS))[:, None] * K + tl.arange(0, K)
    b_key = tl.load(p_key + i_key, b_real[:, None], 0)
    b_query = tl.load(p_query + i_key, b_real[:, None], 0)
    b_beta = tl.load(p_beta + i_token * HEADS + i_head, b_real, 0).to(tl.float32)
    b_sums = tl.cumsum(tl.load(p_log_decay + i_token * HEADS + i_head, b_real, 0).to(tl.float32), 0)
    b_gap = i_own[:, None] - i_own[None, :]
    b_decay = tl.exp(tl.where(b_gap >= 0, b_sums[:, None] - b_sums[None, :], -float("inf")))

    i_own_scratch = tl.program_id(0).to(tl.int64)
    p_solve = p_matrices + (2 * i_own_scratch * CHUNK + i_own[:, None]) * CHUNK + i_own[None, :]
    tl.store(p_sums + i_own_scratch * CHUNK + i_own, b_sums)
    tl.store(p_solve + CHUNK * CHUNK, tl.dot(b_query, tl.trans(b_key)) * b_decay)
    b_lower = tl.where(b_gap > 0, tl.dot(b_key, tl.trans(b_key)) * b_decay * b_beta[:, None], 0)
    tl.store(p_solve, _inverse(b_lower, CHUNK) * b_beta[None, :])


@triton.jit
def _advance(
    b_state: tl.tensor,
    sequence: tl.tuple,
    from_chunk: tl.tensor,
    to_chunk: tl.tensor,
    KEY_STRIDE: tl.constexpr,
    VALUE_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    CHUNK: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """Everything is transposed, so that each product's left operand is in registers already."""
    p_query, p_key, p_value, p_out, p_matrices, p_sums, length, scale = sequence
    ROWS: tl.constexpr = b_state.shape[0]
    K: tl.constexpr = b_state.shape[1]
    i_own = tl.arange(0, CHUNK)
    i_key = i_own[:, None] * KEY_STRIDE + tl.arange(0, K)[None, :]
    i_value = i_own[None, :] * VALUE_STRIDE + tl.arange(0, ROWS)[:, None]
    i_matrix = i_own[:, None] * CHUNK + i_own[None, :]
    for i_chunk in tl.range(from_chunk, to_chunk, num_stages=STAGES):
        first = tl.cast(i_chunk, tl.int64) * CHUNK
        b_real = i_own < length - i_chunk * CHUNK
        b_key = tl.load(p_key + first * KEY_STRIDE + i_key, b_real[:, None], 0)
        b_query = tl.load(p_query + first * KEY_STRIDE + i_key, b_real[:, None], 0)
        b_value = tl.load(p_value + first * VALUE_STRIDE + i_value, b_real[None, :], 0)
        b_sums = tl.load(p_sums + first * HEADS + i_own)
        p_solve = p_matrices + first * HEADS * 2 * CHUNK + i_matrix
        b_solve, b_mix = tl.load(p_solve), tl.load(p_solve + CHUNK * CHUNK)

        b_rounded, b_kept = b_state.to(b_key.dtype), tl.exp(b_sums)[None, :]
        b_surprise = b_value - tl.dot(b_rounded, tl.trans(b_key)) * b_kept
        b_out = tl.dot(b_rounded, tl.trans(b_query)) * b_kept
        b_correction = tl.dot(b_surprise.to(b_key.dtype), tl.trans(b_solve))
        b_out = tl.dot(b_correction.to(b_key.dtype), tl.trans(b_mix), b_out)
        # Log decays are never positive, so the least sum is the last.
        last = tl.min(b_sums)
        b_correction *= tl.exp(last - b_sums)[None, :]
        b_state = tl.dot(b_correction.to(b_key.dtype), b_key, b_state * tl.exp(last))
        tl.store(p_out + first * VALUE_STRIDE + i_value, b_out * scale, b_real[None, :])
    return b_state


@triton.jit(do_not_specialize_on_alignment=["p_starts", "p_checkpoint_at"])
def sweep(
    p_query: tl.tensor,
    p_key: tl.tensor,
    p_value: tl.tensor,
    p_starts: tl.tensor,
    p_matrices: tl.tensor,
    p_sums: tl.tensor,
    p_initial: tl.tensor,
    p_out: tl.tensor,
    p_final: tl.tensor,
    p_checkpoint: tl.tensor,
    p_checkpoint_at: tl.tensor,
    scale: tl.tensor,
    KEY_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    first_row, i_head, i_sequence = tl.program_id(0) * ROWS, tl.program_id(1), tl.program_id(2)
    start = tl.load(p_starts + i_sequence).to(tl.int64)
    length = (tl.load(p_starts + i_sequence + 1) - start).to(tl.int32)
    i_key = (start * KEY_HEADS + i_head // (HEADS // KEY_HEADS)) * K
    i_value = (start * HEADS + i_head) * V + first_row
    i_sums = (_first_slot(start, i_sequence, CHUNK) * HEADS + i_head) * CHUNK
    sequence = (
        p_query + i_key,
        p_key + i_key,
        p_value + i_value,
        p_out + i_value,
        p_matrices + i_sums * 2 * CHUNK,
        p_sums + i_sums,
        length,
        scale,
    )
    i_row = (i_sequence.to(tl.int64) * HEADS + i_head) * V + first_row + tl.arange(0, ROWS)
    i_state = i_row[:, None] * K + tl.arange(0, K)[None, :]

    b_state = tl.zeros([ROWS, K], tl.float32)
    if p_initial is not None:
        b_state = tl.load(p_initial + i_state).to(tl.float32)
    done = 0
    if p_checkpoint is not None:
        at = tl.load(p_checkpoint_at + i_sequence).to(tl.int32)
        done = tl.where((at > 0) & (at < length) & (at % CHUNK == 0), at // CHUNK, 0)
        b_state = _advance(
            b_state, sequence, 0, done, KEY_HEADS * K, HEADS * V, HEADS, CHUNK, STAGES
        )
        tl.store(p_checkpoint + i_state, b_state, done > 0)
    chunks = tl.cdiv(length, CHUNK)
    b_state = _advance(
        b_state, sequence, done, chunks, KEY_HEADS * K, HEADS * V, HEADS, CHUNK, STAGES
    )
    tl.store(p_final + i_state, b_state)
