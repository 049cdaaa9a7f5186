"""The two Triton kernels of GDN prefill.

With S the state that enters a chunk and g the cumulative sum of its log decays (`cum_decay`):

    delta = A (v - exp(g) k S')           A = (I + beta k k' D, below the diagonal)^-1 beta
    out = exp(g) q S' + P delta           P = q k' D, on and below the diagonal
    S <- exp(g_last) S + delta' exp(g_last - g) k               D_ij = exp(g_i - g_j)

A (`wy`, from the WY representation) and P (`attn`) do not depend on S, so `prepare_chunk` computes
them for all chunks at once. `sweep` then walks a sequence with S in registers.

Prefixes: `i_` is an index, `p_` a pointer and `b_` a block of data.
"""

import triton
import triton.language as tl


@triton.jit
def _first_slot(first_token: tl.tensor, i_seq: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    """Returns the scratch slot of a sequence's first chunk.

    Unused slots between sequences save a pass over their lengths.
    """
    return first_token // CHUNK + i_seq


@triton.jit
def _find_sequence(
    i_slot: tl.tensor, p_cu_seqlens: tl.tensor, num_seqs: tl.tensor, CHUNK: tl.constexpr
) -> tl.tensor:
    """Returns the index of the sequence that a scratch slot belongs to."""
    num_started = 0
    for first_seq in range(0, num_seqs, 128):
        i_seq = first_seq + tl.arange(0, 128)
        b_mask = i_seq < num_seqs
        b_cu_seqlens = tl.load(p_cu_seqlens + i_seq, b_mask, 0).to(tl.int32)
        num_started += tl.sum(
            (b_mask & (_first_slot(b_cu_seqlens, i_seq, CHUNK) <= i_slot)).to(tl.int32)
        )
    return tl.maximum(num_started - 1, 0)


@triton.jit
def _invert_unit_lower(b_lower: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    """Returns the inverse of I + `b_lower`, which is strictly lower triangular.

    Each level doubles the size of the inverted blocks on the diagonal. Unlike a power series this
    has no terms that grow and cancel, so float16 is enough.
    """
    i_token = tl.arange(0, CHUNK)
    b_index_xor = i_token[:, None] ^ i_token[None, :]
    b_lower = b_lower.to(tl.float16)
    b_inverse = tl.where(b_index_xor == 0, 1, tl.where(b_index_xor == 1, -b_lower, 0)).to(
        tl.float16
    )
    for level in tl.static_range(1, 7):
        if (1 << level) < CHUNK:
            b_corners = tl.where(b_index_xor >> level == 1, -b_lower, 0).to(tl.float16)
            b_left = tl.dot(b_inverse, b_corners).to(tl.float16)
            b_inverse = tl.dot(b_left, b_inverse, b_inverse.to(tl.float32)).to(tl.float16)
    return b_inverse


@triton.jit(
    do_not_specialize=["num_seqs"],
    do_not_specialize_on_alignment=["p_log_decay", "p_beta", "p_cu_seqlens"],
)
def prepare_chunk(
    p_query: tl.tensor,
    p_key: tl.tensor,
    p_log_decay: tl.tensor,
    p_beta: tl.tensor,
    p_cu_seqlens: tl.tensor,
    p_matrices: tl.tensor,
    p_cum_decay: tl.tensor,
    num_seqs: tl.tensor,
    KEY_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    K: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Writes A, P and g for one head of one chunk to the scratch buffers."""
    i_slot = tl.program_id(0) // HEADS
    i_head = tl.program_id(0) % HEADS
    i_seq = _find_sequence(i_slot, p_cu_seqlens, num_seqs, CHUNK)
    start = tl.load(p_cu_seqlens + i_seq).to(tl.int32)
    end = tl.load(p_cu_seqlens + i_seq + 1).to(tl.int32)
    chunk_start = start + (i_slot - _first_slot(start, i_seq, CHUNK)) * CHUNK
    if (chunk_start < start) | (chunk_start >= end):
        return

    i_pos = tl.arange(0, CHUNK)
    i_token = (chunk_start + i_pos).to(tl.int64)
    b_mask = chunk_start + i_pos < end
    i_key = (i_token * KEY_HEADS + i_head // (HEADS // KEY_HEADS))[:, None] * K + tl.arange(0, K)
    b_key = tl.load(p_key + i_key, b_mask[:, None], 0)
    b_query = tl.load(p_query + i_key, b_mask[:, None], 0)
    b_beta = tl.load(p_beta + i_token * HEADS + i_head, b_mask, 0).to(tl.float32)
    b_log_decay = tl.load(p_log_decay + i_token * HEADS + i_head, b_mask, 0).to(tl.float32)
    b_cum_decay = tl.cumsum(b_log_decay, 0)
    b_distance = i_pos[:, None] - i_pos[None, :]
    b_causal = b_distance >= 0
    b_decay = tl.exp(tl.where(b_causal, b_cum_decay[:, None] - b_cum_decay[None, :], -float("inf")))

    i_scratch = tl.program_id(0).to(tl.int64)
    p_wy = p_matrices + (2 * i_scratch * CHUNK + i_pos[:, None]) * CHUNK + i_pos[None, :]
    tl.store(p_cum_decay + i_scratch * CHUNK + i_pos, b_cum_decay)
    tl.store(p_wy + CHUNK * CHUNK, tl.dot(b_query, tl.trans(b_key)) * b_decay)
    b_lower = tl.where(
        b_distance > 0, tl.dot(b_key, tl.trans(b_key)) * b_decay * b_beta[:, None], 0
    )
    tl.store(p_wy, _invert_unit_lower(b_lower, CHUNK) * b_beta[None, :])


@triton.jit
def _run_chunks(
    b_state: tl.tensor,
    seq_args: tl.tuple,
    start_chunk: tl.tensor,
    end_chunk: tl.tensor,
    KEY_STRIDE: tl.constexpr,
    VALUE_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    CHUNK: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """Writes the output of a range of chunks, and returns the state after them.

    Everything is transposed, so that each matmul's left operand is in registers already.
    """
    p_query, p_key, p_value, p_out, p_matrices, p_cum_decay, seq_len, scale = seq_args
    BLOCK_V: tl.constexpr = b_state.shape[0]
    K: tl.constexpr = b_state.shape[1]
    i_pos = tl.arange(0, CHUNK)
    i_key = i_pos[:, None] * KEY_STRIDE + tl.arange(0, K)[None, :]
    i_value = i_pos[None, :] * VALUE_STRIDE + tl.arange(0, BLOCK_V)[:, None]
    i_matrix = i_pos[:, None] * CHUNK + i_pos[None, :]
    for i_chunk in tl.range(start_chunk, end_chunk, num_stages=STAGES):
        chunk_start = tl.cast(i_chunk, tl.int64) * CHUNK
        b_mask = i_pos < seq_len - i_chunk * CHUNK
        b_key = tl.load(p_key + chunk_start * KEY_STRIDE + i_key, b_mask[:, None], 0)
        b_query = tl.load(p_query + chunk_start * KEY_STRIDE + i_key, b_mask[:, None], 0)
        b_value = tl.load(p_value + chunk_start * VALUE_STRIDE + i_value, b_mask[None, :], 0)
        b_cum_decay = tl.load(p_cum_decay + chunk_start * HEADS + i_pos)
        p_wy = p_matrices + chunk_start * HEADS * 2 * CHUNK + i_matrix
        b_wy = tl.load(p_wy)
        b_attn = tl.load(p_wy + CHUNK * CHUNK)

        b_state_rounded = b_state.to(b_key.dtype)
        b_decay = tl.exp(b_cum_decay)[None, :]
        b_residual = b_value - tl.dot(b_state_rounded, tl.trans(b_key)) * b_decay
        b_out = tl.dot(b_state_rounded, tl.trans(b_query)) * b_decay
        b_delta = tl.dot(b_residual.to(b_key.dtype), tl.trans(b_wy))
        b_out = tl.dot(b_delta.to(b_key.dtype), tl.trans(b_attn), b_out)
        # Log decays are never positive, so the least sum is the last.
        total_decay = tl.min(b_cum_decay)
        b_delta *= tl.exp(total_decay - b_cum_decay)[None, :]
        b_state = tl.dot(b_delta.to(b_key.dtype), b_key, b_state * tl.exp(total_decay))
        tl.store(p_out + chunk_start * VALUE_STRIDE + i_value, b_out * scale, b_mask[None, :])
    return b_state


@triton.jit(do_not_specialize_on_alignment=["p_cu_seqlens", "p_checkpoint_offsets"])
def sweep(
    p_query: tl.tensor,
    p_key: tl.tensor,
    p_value: tl.tensor,
    p_cu_seqlens: tl.tensor,
    p_matrices: tl.tensor,
    p_cum_decay: tl.tensor,
    p_initial_state: tl.tensor,
    p_out: tl.tensor,
    p_final_state: tl.tensor,
    p_checkpoint_state: tl.tensor,
    p_checkpoint_offsets: tl.tensor,
    scale: tl.tensor,
    KEY_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    CHUNK: tl.constexpr,
    BLOCK_V: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Runs the recurrence over one sequence, for BLOCK_V rows of one head's state."""
    first_row = tl.program_id(0) * BLOCK_V
    i_head = tl.program_id(1)
    i_seq = tl.program_id(2)
    start = tl.load(p_cu_seqlens + i_seq).to(tl.int64)
    seq_len = (tl.load(p_cu_seqlens + i_seq + 1) - start).to(tl.int32)
    i_key = (start * KEY_HEADS + i_head // (HEADS // KEY_HEADS)) * K
    i_value = (start * HEADS + i_head) * V + first_row
    i_cum_decay = (_first_slot(start, i_seq, CHUNK) * HEADS + i_head) * CHUNK
    seq_args = (
        p_query + i_key,
        p_key + i_key,
        p_value + i_value,
        p_out + i_value,
        p_matrices + i_cum_decay * 2 * CHUNK,
        p_cum_decay + i_cum_decay,
        seq_len,
        scale,
    )
    i_row = (i_seq.to(tl.int64) * HEADS + i_head) * V + first_row + tl.arange(0, BLOCK_V)
    i_state = i_row[:, None] * K + tl.arange(0, K)[None, :]

    b_state = tl.zeros([BLOCK_V, K], tl.float32)
    if p_initial_state is not None:
        b_state = tl.load(p_initial_state + i_state).to(tl.float32)
    checkpoint_chunk = 0
    if p_checkpoint_state is not None:
        offset = tl.load(p_checkpoint_offsets + i_seq).to(tl.int32)
        is_between_chunks = (offset > 0) & (offset < seq_len) & (offset % CHUNK == 0)
        checkpoint_chunk = tl.where(is_between_chunks, offset // CHUNK, 0)
        b_state = _run_chunks(
            b_state, seq_args, 0, checkpoint_chunk, KEY_HEADS * K, HEADS * V, HEADS, CHUNK, STAGES
        )
        tl.store(p_checkpoint_state + i_state, b_state, checkpoint_chunk > 0)
    num_chunks = tl.cdiv(seq_len, CHUNK)
    b_state = _run_chunks(
        b_state,
        seq_args,
        checkpoint_chunk,
        num_chunks,
        KEY_HEADS * K,
        HEADS * V,
        HEADS,
        CHUNK,
        STAGES,
    )
    tl.store(p_final_state + i_state, b_state)
