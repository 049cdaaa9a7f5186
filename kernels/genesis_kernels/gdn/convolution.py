"""GDN's causal convolution over blocks of drafts, with all tokens of a block at once.

A request's state holds its latest inputs, those of rejected drafts included. The history that
counts therefore starts at `num_accepted - 1`.
"""

import torch
import triton
import triton.language as tl

# vLLM gives padded requests this state, which belongs to none.
NULL_STATE = tl.constexpr(0)


@triton.jit
def _load_window(
    p_history: tl.tensor,
    p_x: tl.tensor,
    i_place: tl.tensor,
    b_mask: tl.tensor,
    x_stride: tl.tensor,
    STATE_TOKEN_STRIDE: tl.constexpr,
    HISTORY: tl.constexpr,
) -> tl.tensor:
    """Returns these places of a request's history followed by its new inputs."""
    b_is_old = i_place < HISTORY
    b_old = tl.load(p_history + i_place * STATE_TOKEN_STRIDE, b_mask & b_is_old, 0)
    b_new = tl.load(p_x + (i_place - HISTORY) * x_stride, b_mask & ~b_is_old, 0)
    return tl.where(b_is_old, b_old, b_new)


@triton.jit(do_not_specialize_on_alignment=["p_state_indices", "p_num_accepted", "p_start_loc"])
def _convolve_drafts_kernel(
    p_x: tl.tensor,
    p_states: tl.tensor,
    p_weight: tl.tensor,
    p_state_indices: tl.tensor,
    p_num_accepted: tl.tensor,
    p_start_loc: tl.tensor,
    x_stride: tl.tensor,
    state_indices_stride: tl.tensor,
    STATE_STRIDE: tl.constexpr,
    STATE_CHANNEL_STRIDE: tl.constexpr,
    STATE_TOKEN_STRIDE: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    i_request = tl.program_id(1)
    i_state = tl.load(p_state_indices + i_request * state_indices_stride).to(tl.int64)
    num_accepted = tl.load(p_num_accepted + i_request)
    i_first = tl.load(p_start_loc + i_request)
    num_tokens = tl.load(p_start_loc + i_request + 1) - i_first

    i_channel = (tl.program_id(0) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS))[None, :]
    b_is_channel = i_channel < NUM_CHANNELS
    # A mask and not an early return, which would make each load above wait for the last.
    b_is_live = b_is_channel & (i_state != NULL_STATE) & (num_tokens > 0)
    p_state = p_states + i_state * STATE_STRIDE + i_channel * STATE_CHANNEL_STRIDE
    p_history = p_state + (num_accepted - 1) * STATE_TOKEN_STRIDE
    p_tokens = p_x + i_first.to(tl.int64) * x_stride + i_channel

    i_token = tl.arange(0, BLOCK_TOKENS)[:, None]
    b_is_token = b_is_live & (i_token < num_tokens)
    b_sum = tl.zeros((BLOCK_TOKENS, BLOCK_CHANNELS), tl.float32)
    for i_tap in tl.static_range(WIDTH):
        b_input = _load_window(
            p_history,
            p_tokens,
            i_token + i_tap,
            b_is_token,
            x_stride,
            STATE_TOKEN_STRIDE,
            WIDTH - 1,
        )
        # Each product is rounded to 16 bits, as in vLLM's kernel.
        b_sum += b_input * tl.load(p_weight + i_channel * WIDTH + i_tap, b_is_channel, 0)

    # The new state drops the oldest input, and ends with the new ones, which the last tap read.
    i_kept = tl.arange(0, triton.next_power_of_2(WIDTH))[:, None]
    b_is_kept = b_is_live & (i_kept < WIDTH - 2)
    b_kept = tl.load(p_history + (i_kept + 1) * STATE_TOKEN_STRIDE, b_is_kept, 0)
    # Every warp must have read its inputs before any overwrites them.
    tl.debug_barrier()
    tl.store(p_state + i_kept * STATE_TOKEN_STRIDE, b_kept, b_is_kept)
    tl.store(p_state + (i_token + WIDTH - 2) * STATE_TOKEN_STRIDE, b_input, b_is_token)
    tl.store(p_tokens + i_token * x_stride, b_sum / (1 + tl.exp(-b_sum)), b_is_token)


def convolve_drafts_(
    x: torch.Tensor,
    states: torch.Tensor,
    weight: torch.Tensor,
    state_indices: torch.Tensor,
    num_accepted: torch.Tensor,
    query_start_loc: torch.Tensor,
    max_query_len: int,
) -> None:
    """Overwrites `x` [tokens, channels] with the SiLU of its convolution, and updates the states.

    states: [states, channels, at least width - 2 + max_query_len]
    weight: [channels, width]
    state_indices, num_accepted: [requests]
    query_start_loc: [requests + 1]
    """
    num_channels, width = weight.shape
    assert x.shape[1] == states.shape[1] == num_channels and x.dtype == states.dtype
    assert x.stride(1) == 1 and weight.is_contiguous()
    assert num_accepted.is_contiguous() and query_start_loc.is_contiguous()
    assert width >= 2 and states.shape[2] >= width - 2 + max_query_len
    block_channels = 128
    _convolve_drafts_kernel[triton.cdiv(num_channels, block_channels), len(state_indices)](
        x,
        states,
        weight,
        state_indices,
        num_accepted,
        query_start_loc,
        x.stride(0),
        state_indices.stride(0),
        STATE_STRIDE=states.stride(0),
        STATE_CHANNEL_STRIDE=states.stride(1),
        STATE_TOKEN_STRIDE=states.stride(2),
        NUM_CHANNELS=num_channels,
        WIDTH=width,
        BLOCK_TOKENS=triton.next_power_of_2(max_query_len),
        BLOCK_CHANNELS=block_channels,
        num_warps=4,
    )
