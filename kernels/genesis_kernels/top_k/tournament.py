"""Finds a row's best tokens by a tournament between runs of neighbouring tokens.

All of the GPU finds the best token of each run. One warp per row then takes the best of those, lets
the next token of its run move up, and repeats. Of equal logits the lower id wins, as in vLLM.
"""

import torch
import triton
import triton.language as tl

# Each token takes a turn of its own, so the gain over vLLM's search shrinks as top-k grows.
MAX_K = 128
RUN = tl.constexpr(256)
RUNS_PER_PROGRAM = tl.constexpr(8)
NO_KEY = tl.constexpr(-(2**63))
INT32_MAX = tl.constexpr(2**31 - 1)


@triton.jit
def _flip_negatives(b_bits: tl.tensor) -> tl.tensor:
    """Turns a float's bits into an integer of the same order, and back."""
    return b_bits ^ ((b_bits >> 31) & INT32_MAX)


@triton.jit
def _keys(b_logits: tl.tensor, i_token: tl.tensor) -> tl.tensor:
    """Returns distinct integers that order the tokens by logit, and then by id."""
    b_ordered = _flip_negatives(b_logits.to(tl.float32).to(tl.int32, bitcast=True))
    return (b_ordered.to(tl.int64) << 32) | (INT32_MAX - i_token)


@triton.jit
def _token_of(b_keys: tl.tensor) -> tl.tensor:
    return INT32_MAX - b_keys.to(tl.int32)


@triton.jit
def _load_keys(p_row: tl.tensor, i_token: tl.tensor, num_tokens: tl.tensor) -> tl.tensor:
    b_mask = i_token < num_tokens
    return tl.where(b_mask, _keys(tl.load(p_row + i_token, b_mask, 0), i_token), NO_KEY)


@triton.jit
def _best_of_runs_kernel(
    p_logits: tl.tensor,
    p_run_keys: tl.tensor,
    logits_stride: tl.tensor,
    num_tokens: tl.tensor,
    NUM_RUNS: tl.constexpr,
) -> None:
    i_row = tl.program_id(1).to(tl.int64)
    i_run = tl.program_id(0) * RUNS_PER_PROGRAM + tl.arange(0, RUNS_PER_PROGRAM)
    i_token = i_run[:, None] * RUN + tl.arange(0, RUN)[None, :]
    b_keys = _load_keys(p_logits + i_row * logits_stride, i_token, num_tokens)
    tl.store(p_run_keys + i_row * NUM_RUNS + i_run, tl.max(b_keys, 1))


@triton.jit(do_not_specialize=["max_k"])
def _tournament_kernel(
    p_logits: tl.tensor,
    p_run_keys: tl.tensor,
    p_values: tl.tensor,
    p_ids: tl.tensor,
    logits_stride: tl.tensor,
    num_tokens: tl.tensor,
    max_k: tl.tensor,
    NUM_RUNS: tl.constexpr,
) -> None:
    i_row = tl.program_id(0).to(tl.int64)
    b_run_keys = tl.load(p_run_keys + i_row * NUM_RUNS + tl.arange(0, NUM_RUNS))
    for i_rank in range(max_k):
        key = tl.max(b_run_keys)
        i_best = _token_of(key)
        logit = _flip_negatives((key >> 32).to(tl.int32)).to(tl.float32, bitcast=True)
        tl.store(p_values + i_row * max_k + i_rank, logit)
        tl.store(p_ids + i_row * max_k + i_rank, i_best)

        i_token = i_best // RUN * RUN + tl.arange(0, RUN)
        b_keys = _load_keys(p_logits + i_row * logits_stride, i_token, num_tokens)
        next_key = tl.max(tl.where(b_keys < key, b_keys, NO_KEY))
        b_run_keys = tl.where(b_run_keys == key, next_key, b_run_keys)


@triton.jit(do_not_specialize=["max_k"])
def _cut_kernel(
    p_logits: tl.tensor,
    p_values: tl.tensor,
    p_ids: tl.tensor,
    p_top_k: tl.tensor,
    p_top_p: tl.tensor | None,
    logits_stride: tl.tensor,
    num_tokens: tl.tensor,
    max_k: tl.tensor,
    BLOCK_K: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
) -> None:
    i_row = tl.program_id(1).to(tl.int64)
    top_k = tl.load(p_top_k + i_row)
    if top_k > max_k:
        return
    i_rank = tl.arange(0, BLOCK_K)
    b_is_kept = i_rank < top_k
    b_values = tl.load(p_values + i_row * max_k + i_rank, b_is_kept, float("-inf"))
    b_ids = tl.load(p_ids + i_row * max_k + i_rank, b_is_kept, 0).to(tl.int32)
    if p_top_p is not None:
        top_p = tl.load(p_top_p + i_row)
        if top_p < 1:
            b_weights = tl.exp(b_values - tl.max(b_values))
            b_before = tl.cumsum(b_weights) - b_weights
            b_is_kept &= (b_before < top_p * tl.sum(b_weights)) | (i_rank == 0)
    least_key = tl.min(tl.where(b_is_kept, _keys(b_values, b_ids), -(NO_KEY + 1)))

    p_row = p_logits + i_row * logits_stride
    i_token = tl.program_id(0) * BLOCK_TOKENS + tl.arange(0, BLOCK_TOKENS)
    b_mask = i_token < num_tokens
    b_logits = tl.load(p_row + i_token, b_mask, 0)
    b_cut = tl.where(_keys(b_logits, i_token) >= least_key, b_logits, float("-inf"))
    tl.store(p_row + i_token, b_cut, b_mask)


def best_tokens(logits: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the `k` best of each row of `logits` [rows, tokens] in order, and their ids."""
    num_rows, num_tokens = logits.shape
    assert logits.stride(1) == 1 and k <= num_tokens
    num_programs = triton.next_power_of_2(triton.cdiv(num_tokens, (RUN * RUNS_PER_PROGRAM).value))
    num_runs = num_programs * RUNS_PER_PROGRAM.value
    run_keys = logits.new_empty(num_rows, num_runs, dtype=torch.int64)
    values = logits.new_empty(num_rows, k)
    ids = logits.new_empty(num_rows, k, dtype=torch.int64)
    _best_of_runs_kernel[num_programs, num_rows](
        logits, run_keys, logits.stride(0), num_tokens, NUM_RUNS=num_runs, num_warps=4
    )
    _tournament_kernel[(num_rows,)](
        logits,
        run_keys,
        values,
        ids,
        logits.stride(0),
        num_tokens,
        k,
        NUM_RUNS=num_runs,
        num_warps=1,
    )
    return values, ids


def cut_(logits: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor | None, max_k: int) -> None:
    """Sets float32 `logits` [rows, tokens] to -inf outside each row's top-k, and then its top-p.

    A row whose top-k is above `max_k` is left alone.
    """
    num_rows, num_tokens = logits.shape
    assert logits.dtype == torch.float32 and max_k <= MAX_K
    assert top_k.is_contiguous() and (top_p is None or top_p.is_contiguous())
    values, ids = best_tokens(logits, max_k)
    block_tokens = 4096
    _cut_kernel[triton.cdiv(num_tokens, block_tokens), num_rows](
        logits,
        values,
        ids,
        top_k,
        top_p,
        logits.stride(0),
        num_tokens,
        max_k,
        BLOCK_K=MAX_K,
        BLOCK_TOKENS=block_tokens,
        num_warps=4,
    )
