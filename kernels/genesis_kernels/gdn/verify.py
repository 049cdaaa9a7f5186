"""The gated delta rule over a block of drafts, which reads the state once and leaves it as it is.

A program takes one value head of one request, and all tokens at once, as one chunk of the chunked
rule. Its blocks are [V, tokens], so that the state is the product's large operand.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from genesis_kernels.gdn.pages import MAX_BLOCK_TOKENS, NULL_PAGE, Pages, dot_halves, halves

BLOCK_TOKENS = tl.constexpr(MAX_BLOCK_TOKENS)
WARPS = 8


class Gates(NamedTuple):
    """What gives a token's decay and its step size, under vLLM's names."""

    # [tokens, value heads]
    a: torch.Tensor
    b: torch.Tensor
    # [value heads]
    A_log: torch.Tensor
    dt_bias: torch.Tensor
    beta_scale: float = 1.0


class GatedNorm(NamedTuple):
    """The RMS norm of each head's output, times an activation of `gate` [tokens, heads, V]."""

    gate: torch.Tensor
    weight: torch.Tensor
    eps: float
    # "silu" or "sigmoid"
    activation: str


@triton.jit
def _precise_dot(b_left: tl.tensor, b_right: tl.tensor) -> tl.tensor:
    return tl.dot(b_left, b_right, input_precision="tf32x3")


@triton.jit
def _invert(b_upper: tl.tensor, num_tokens: tl.tensor) -> tl.tensor:
    """Returns the inverse of the identity plus a strictly upper triangle.

    Diagonal blocks are joined in pairs. A power series would cancel badly when keys repeat.
    """
    i_token = tl.arange(0, BLOCK_TOKENS)
    b_apart = i_token[:, None] ^ i_token[None, :]
    b_inverse = tl.where(b_apart == 0, 1.0, 0.0) - tl.where(b_apart == 1, b_upper, 0.0)
    for i_level in tl.static_range(1, 4):
        if num_tokens > (1 << i_level):
            b_between = tl.where(b_apart >> i_level == 1, b_upper, 0.0)
            b_inverse -= _precise_dot(_precise_dot(b_inverse, b_between), b_inverse)
    return b_inverse


@triton.jit
def _inverse_norms(b_columns: tl.tensor) -> tl.tensor:
    b_wide = b_columns.to(tl.float32)
    return tl.rsqrt(tl.sum(b_wide * b_wide, 0) + 1e-6)


@triton.jit(
    do_not_specialize=["page_indices_stride"],
    do_not_specialize_on_alignment=["p_page_indices", "p_start_loc", "p_a", "p_b"],
)
def _verify_kernel(
    p_query: tl.tensor,
    p_key: tl.tensor,
    p_value: tl.tensor,
    p_a: tl.tensor,
    p_b: tl.tensor,
    p_A_log: tl.tensor,
    p_dt_bias: tl.tensor,
    p_gate: tl.tensor,
    p_norm_weight: tl.tensor,
    p_out: tl.tensor,
    p_states: tl.tensor,
    p_updates: tl.tensor,
    p_keys: tl.tensor,
    p_log_decays: tl.tensor,
    p_page_indices: tl.tensor,
    p_start_loc: tl.tensor,
    page_indices_stride: tl.tensor,
    QK_STRIDE: tl.constexpr,
    VALUE_STRIDE: tl.constexpr,
    AB_STRIDE: tl.constexpr,
    GATE_STRIDE: tl.constexpr,
    BETA_SCALE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    NORM_EPS: tl.constexpr,
    PAGES: tl.constexpr,
) -> None:
    K: tl.constexpr = PAGES.K
    V: tl.constexpr = PAGES.V
    GROUP_SIZE: tl.constexpr = PAGES.VALUE_HEADS // PAGES.KEY_HEADS
    i_head = tl.program_id(0)
    i_key_head = i_head // GROUP_SIZE
    i_request = tl.program_id(1)
    i_page = tl.load(p_page_indices + i_request * page_indices_stride).to(tl.int64)
    i_first = tl.load(p_start_loc + i_request)
    num_tokens = tl.load(p_start_loc + i_request + 1) - i_first
    is_live = (i_page != NULL_PAGE) & (num_tokens > 0)

    i_k = tl.arange(0, K)
    i_v = tl.arange(0, V)
    i_token = tl.arange(0, BLOCK_TOKENS)
    i_row = i_first.to(tl.int64) + i_token
    b_is_token = is_live & (i_token < num_tokens)
    b_is_column = b_is_token[None, :]

    i_qk = i_row[None, :] * QK_STRIDE + i_key_head * K + i_k[:, None]
    b_query = tl.load(p_query + i_qk, b_is_column, 0)
    b_key = tl.load(p_key + i_qk, b_is_column, 0)
    b_a = tl.load(p_a + i_row * AB_STRIDE + i_head, b_is_token, 0).to(tl.float32)
    b_b = tl.load(p_b + i_row * AB_STRIDE + i_head, b_is_token, 0).to(tl.float32)
    i_channel = i_head * V + i_v[:, None]
    b_value = tl.load(p_value + i_row[None, :] * VALUE_STRIDE + i_channel, b_is_column, 0)
    if ACTIVATION is not None:
        b_gate = tl.load(p_gate + i_row[None, :] * GATE_STRIDE + i_channel, b_is_column, 0)
        b_norm_weight = tl.load(p_norm_weight + i_v)
    p_state = p_states + i_page * PAGES.STATE_STRIDE + i_channel * K + i_k[None, :]
    b_state = tl.load(p_state, is_live, 0).to(tl.float32)

    b_a += tl.load(p_dt_bias + i_head).to(tl.float32)
    b_softplus = tl.where(b_a <= 20, tl.log(1 + tl.exp(tl.minimum(b_a, 20))), b_a)
    b_log_decay = -tl.exp(tl.load(p_A_log + i_head).to(tl.float32)) * b_softplus
    b_log_decay = tl.cumsum(tl.where(b_is_token, b_log_decay, 0))
    b_beta = BETA_SCALE / (1 + tl.exp(-b_b))
    b_key_scale = _inverse_norms(b_key)
    b_query_scale = _inverse_norms(b_query) * K**-0.5

    b_high, b_low = halves(b_state, b_key.dtype)
    b_zeros = tl.zeros((V, BLOCK_TOKENS), tl.float32)
    b_decay = tl.exp(b_log_decay)
    b_recalled = dot_halves(b_high, b_low, b_key, b_zeros) * (b_decay * b_key_scale)[None, :]
    b_out = dot_halves(b_high, b_low, b_query, b_zeros) * b_decay[None, :]

    # [earlier token, later token]: how much of the one's update the other reads.
    b_is_earlier = i_token[:, None] < i_token[None, :]
    b_between = tl.exp(tl.minimum(b_log_decay[None, :] - b_log_decay[:, None], 0))
    b_between = tl.where(i_token[:, None] <= i_token[None, :], b_between, 0)
    b_between *= b_key_scale[:, None]
    b_key_reads = tl.dot(tl.trans(b_key), b_key, input_precision="ieee") * b_between
    b_key_reads = tl.where(b_is_earlier, b_key_reads * (b_key_scale * b_beta)[None, :], 0)
    b_query_reads = tl.dot(tl.trans(b_key), b_query, input_precision="ieee") * b_between
    b_inverse = _invert(b_key_reads, num_tokens)
    b_update = _precise_dot((b_value.to(tl.float32) - b_recalled) * b_beta[None, :], b_inverse)
    b_out = (b_out + _precise_dot(b_update, b_query_reads)) * b_query_scale[None, :]

    i_note = i_head * PAGES.TOKENS + i_token
    p_update = p_updates + i_page * PAGES.UPDATE_STRIDE + i_note[None, :] * V + i_v[:, None]
    tl.store(p_update, b_update * b_key_scale[None, :], b_is_column)
    tl.store(p_log_decays + i_page * PAGES.DECAY_STRIDE + i_note, b_log_decay, b_is_token)
    i_key_note = (i_key_head * PAGES.TOKENS + i_token)[None, :] * K + i_k[:, None]
    notes_keys = i_head % GROUP_SIZE == 0
    tl.store(p_keys + i_page * PAGES.KEY_STRIDE + i_key_note, b_key, b_is_column & notes_keys)

    if ACTIVATION is not None:
        b_out *= tl.rsqrt(tl.sum(b_out * b_out, 0) / V + NORM_EPS)[None, :]
        b_gate = b_gate.to(tl.float32)
        b_out *= b_norm_weight.to(tl.float32)[:, None] / (1 + tl.exp(-b_gate))
        if ACTIVATION == "silu":
            b_out *= b_gate
    tl.store(p_out + i_row[None, :] * (PAGES.VALUE_HEADS * V) + i_channel, b_out, b_is_column)


def verify(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    gates: Gates,
    pages: Pages,
    page_indices: torch.Tensor,
    query_start_loc: torch.Tensor,
    out: torch.Tensor,
    norm: GatedNorm | None = None,
) -> None:
    """Writes `out` [tokens, value heads, V], and the notes that `commit` reads.

    query, key: [tokens, key heads * K], not yet normalised
    value: [tokens, value heads * V]
    page_indices: [requests]
    query_start_loc: [requests + 1]
    """
    geometry = pages.geometry
    assert query.stride() == key.stride() and gates.a.stride() == gates.b.stride()
    assert key.stride(1) == value.stride(1) == gates.a.stride(1) == 1
    assert out.is_contiguous() and key.dtype == pages.keys.dtype
    assert norm is None or norm.gate[:1].is_contiguous()
    _verify_kernel[geometry.VALUE_HEADS, len(page_indices)](
        query,
        key,
        value,
        gates.a,
        gates.b,
        gates.A_log,
        gates.dt_bias,
        norm.gate if norm else None,
        norm.weight if norm else None,
        out,
        *pages,
        page_indices,
        query_start_loc,
        page_indices.stride(0),
        QK_STRIDE=key.stride(0),
        VALUE_STRIDE=value.stride(0),
        AB_STRIDE=gates.a.stride(0),
        GATE_STRIDE=norm.gate.stride(0) if norm else 0,
        BETA_SCALE=gates.beta_scale,
        ACTIVATION=norm.activation if norm else None,
        NORM_EPS=norm.eps if norm else 0,
        PAGES=geometry,
        num_warps=WARPS,
    )
