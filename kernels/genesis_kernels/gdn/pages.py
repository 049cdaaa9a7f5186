"""A GDN layer's pages when it verifies drafts with one state: the state, and a block's notes.

The delta rule adds one outer product to the state for each token. The notes hold both of its
factors, so the state after any number of accepted tokens is one small product away.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

# One tile of the tensor cores.
MAX_BLOCK_TOKENS = 16
HEAD_SIZES = (32, 64, 128)
# vLLM gives padded requests this page, which belongs to none.
NULL_PAGE = tl.constexpr(0)


class Geometry(NamedTuple):
    """The pages as the kernels' constants. Strides are from one page to the next."""

    KEY_HEADS: int
    VALUE_HEADS: int
    K: int
    V: int
    TOKENS: int
    STATE_STRIDE: int
    UPDATE_STRIDE: int
    KEY_STRIDE: int
    DECAY_STRIDE: int


class Pages(NamedTuple):
    # [pages, value heads, V, K]
    states: torch.Tensor
    # [pages, value heads, tokens, V] in float32, each over its key's norm
    updates: torch.Tensor
    # [pages, key heads, tokens, K], as the layer gave them
    keys: torch.Tensor
    # [pages, value heads, tokens] in float32, summed from the block's start
    log_decays: torch.Tensor

    @property
    def geometry(self) -> Geometry:
        _, value_heads, value_size, key_size = self.states.shape
        _, key_heads, tokens, _ = self.keys.shape
        assert tokens <= MAX_BLOCK_TOKENS and {key_size, value_size} <= set(HEAD_SIZES)
        strides = (part.stride(0) for part in self)
        return Geometry(key_heads, value_heads, key_size, value_size, tokens, *strides)


def note_shapes(
    key_heads: int, state_shape: tuple[int, ...], tokens: int
) -> tuple[tuple[int, ...], ...]:
    """Returns the shapes of one page's updates, keys and log decays."""
    value_heads, value_size, key_size = state_shape
    return (value_heads, tokens, value_size), (key_heads, tokens, key_size), (value_heads, tokens)


def note_dtypes(activations: torch.dtype) -> tuple[torch.dtype, ...]:
    return torch.float32, activations, torch.float32


@triton.jit
def halves(b_wide: tl.tensor, NARROW: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Splits float32 into two 16-bit terms, whose products on tensor cores keep 16 bits of it."""
    b_high = b_wide.to(NARROW)
    return b_high, (b_wide - b_high.to(tl.float32)).to(NARROW)


@triton.jit
def dot_halves(
    b_high: tl.tensor, b_low: tl.tensor, b_right: tl.tensor, b_sum: tl.tensor
) -> tl.tensor:
    b_sum = tl.dot(b_low, b_right, b_sum, input_precision="ieee")
    return tl.dot(b_high, b_right, b_sum, input_precision="ieee")
