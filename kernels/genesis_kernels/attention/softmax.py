"""Device functions for a softmax that sees its tokens a tile at a time. Scores are in base 2.

Scores are [tokens, rows]. A `state` is a tuple of each row's largest score, its sum of weights, its
weighted sum of the values' midpoints, and its weighted sum of values, [columns, rows].
`scales` is what `tiles.unpack_keys` returns.
"""

import triton
import triton.language as tl

from genesis_kernels.attention.bits import quick_log2

# Finite, so that a row that has seen no token yet does not compute inf - inf.
MIN_SCORE = tl.constexpr(-1e30)
MAX_LOG2_WEIGHT = tl.constexpr(8)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def to_base_2(b_scores: tl.tensor, scale: tl.tensor, SOFT_CAP: tl.constexpr) -> tl.tensor:
    """Returns the scaled scores in base 2, squeezed under the soft cap if there is one."""
    if SOFT_CAP > 0:
        b_tanh = 1 - 2 / (tl.exp2(b_scores * (scale * (2 * LOG2_E / SOFT_CAP))) + 1)
        b_scaled = b_tanh * (SOFT_CAP * LOG2_E)
    else:
        b_scaled = b_scores * (scale * LOG2_E)
    return b_scaled


@triton.jit
def start(m_row: tl.tensor, TOKENS: tl.constexpr, PADDED_D: tl.constexpr) -> tl.tuple:
    """Returns the state before any token. A padding row starts too high to ever ask for work."""
    ROWS: tl.constexpr = m_row.shape[0]
    b_sums = tl.zeros([TOKENS // 16, 8, ROWS], tl.float32)
    b_max = tl.where(m_row, MIN_SCORE, -MIN_SCORE)
    return b_max, b_sums, b_sums, tl.zeros([PADDED_D, ROWS], tl.float32)


@triton.jit
def rescale(state: tl.tuple, b_tile_max: tl.tensor) -> tl.tuple:
    """Returns the state relative to the largest score, a new tile's included."""
    b_max, b_weight_sum, b_midpoint_sum, b_acc = state
    b_new_max = tl.maximum(b_max, b_tile_max)
    b_factor = tl.exp2(b_max - b_new_max)
    return (
        b_new_max,
        b_weight_sum * b_factor[None, None, :],
        b_midpoint_sum * b_factor[None, None, :],
        b_acc * b_factor[None, :],
    )


@triton.jit
def is_outgrown(states: tl.tuple, scores: tl.tuple) -> tl.tensor:
    """Returns whether a weight would be too large without a `rescale`."""
    b_excess = tl.max(scores[0] - states[0][0][None, :], 1)
    for i in tl.static_range(1, len(states)):
        b_excess = tl.maximum(b_excess, tl.max(scores[i] - states[i][0][None, :], 1))
    return tl.max(b_excess) > MAX_LOG2_WEIGHT


@triton.jit
def _column_sums(b_tile: tl.tensor) -> tl.tensor:
    """Adds the rows that one thread holds, and leaves the sum over threads for the end."""
    return tl.sum(tl.reshape(b_tile, [b_tile.shape[0] // 16, 2, 8, b_tile.shape[1]]), 1)


@triton.jit
def weigh(
    state: tl.tuple, b_scores: tl.tensor, scales: tl.tuple, DTYPE: tl.constexpr
) -> tuple[tl.tuple, tl.tensor]:
    """Returns the state with a tile's weights added to its sums, and the weights for `add`.

    The scores include the logarithm of each value's scale.
    """
    b_max, b_weight_sum, b_midpoint_sum, b_acc = state
    b_weights = tl.exp2(b_scores - b_max[None, :])
    b_rounded = b_weights.to(DTYPE)
    if b_rounded.dtype == tl.bfloat16:
        # Summed as they are rounded, so that the rounding of a dominant weight cancels.
        b_weights = b_rounded.to(tl.float32)
    if len(scales) == 0:
        b_weight_sum += _column_sums(b_weights)
    else:
        b_weight_sum += _column_sums(b_weights * (1 / scales[1])[:, None])
    if len(scales) == 3:
        b_midpoint_sum += _column_sums(b_weights * (scales[2] * (1 / scales[1]))[:, None])
    return (b_max, b_weight_sum, b_midpoint_sum, b_acc), b_rounded


@triton.jit
def add(state: tl.tuple, b_weights: tl.tensor, b_values: tl.tensor) -> tl.tuple:
    """Returns the state with a tile's weighted values added."""
    return state[0], state[1], state[2], tl.dot(b_values, b_weights, state[3])


@triton.jit
def finish(
    state: tl.tuple, value_scale: tl.tensor, HAS_MIDPOINTS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the attention's output, [columns, rows], and each row's log-sum-exp."""
    b_max, b_weight_sum, b_midpoint_sum, b_acc = state
    # Only a row that saw no token has no weight.
    b_sum = tl.maximum(tl.sum(tl.sum(b_weight_sum, 1), 0), 1e-30)
    if HAS_MIDPOINTS:
        b_acc += tl.sum(tl.sum(b_midpoint_sum, 1), 0)[None, :]
    return b_acc * (value_scale / b_sum)[None, :], b_max + quick_log2(b_sum)
