"""Device functions that say which cached tokens a row attends to.

A row is one query head of one query token. A `request` is a tuple of its length, its query length,
and the layer's `Scoring.tokens_back` and `tokens_ahead`. An `image` is a tuple of the first token
and the end of the tokens that each row sees as part of its image, or empty without images.
"""

import triton
import triton.language as tl

from genesis_kernels.attention.batch import UNLIMITED

NO_TOKEN = tl.constexpr(UNLIMITED)


@triton.jit
def first_visible(seq_len: tl.tensor, query_len: tl.tensor, tokens_back: tl.tensor) -> tl.tensor:
    """Returns the oldest token that any of a request's query tokens attends to."""
    return tl.maximum(seq_len - query_len + 1 - tokens_back, 0)


@triton.jit
def bounds(
    request: tl.tuple, first_row: tl.tensor, ROWS: tl.constexpr, GROUP_SIZE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the first token and the end of the tokens that some neighbouring rows attend to."""
    seq_len, query_len, tokens_back, tokens_ahead = request
    first = first_visible(seq_len, query_len - first_row // GROUP_SIZE, tokens_back)
    last_position = seq_len - query_len + (first_row + ROWS - 1) // GROUP_SIZE
    return first, tl.minimum(last_position + tokens_ahead + 1, seq_len)


@triton.jit
def is_edge(
    request: tl.tuple,
    tile_start: tl.tensor,
    first_row: tl.tensor,
    ROWS: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Returns whether a tile may hold a token that one of some neighbouring rows does not see."""
    seq_len, query_len, tokens_back, _ = request
    first_position = seq_len - query_len + first_row // GROUP_SIZE
    last_position = seq_len - query_len + (first_row + ROWS - 1) // GROUP_SIZE
    is_ahead = tile_start + TILE.TOKENS - 1 > first_position
    return is_ahead | (tile_start <= last_position - tokens_back)


@triton.jit
def find_image(
    p_ranges: tl.tensor,
    num_ranges: tl.tensor,
    image_tokens_back: tl.tensor,
    request: tl.tuple,
    o_query_token: tl.tensor,
) -> tl.tuple:
    """Returns the `image` of rows, given the first and last token of each of a request's images."""
    seq_len, query_len, _, _ = request
    b_position = seq_len - query_len + o_query_token
    b_first = tl.full(o_query_token.shape, NO_TOKEN, tl.int32)
    b_end = tl.zeros(o_query_token.shape, tl.int32)
    for i_range in range(num_ranges):
        first = tl.load(p_ranges + 2 * i_range)
        last = tl.load(p_ranges + 2 * i_range + 1)
        m_inside = (first < last) & (first <= b_position) & (b_position <= last)
        b_first = tl.where(m_inside, tl.maximum(first, b_position + 1 - image_tokens_back), b_first)
        b_end = tl.where(m_inside, tl.minimum(last + 1, seq_len), b_end)
    return b_first, b_end


@triton.jit
def hide_unseen(
    b_scores: tl.tensor,
    o_token: tl.tensor,
    o_row: tl.tensor,
    request: tl.tuple,
    image: tl.tuple,
    GROUP_SIZE: tl.constexpr,
) -> tl.tensor:
    """Returns scores [tokens, rows], with -inf for each token that a row does not attend to."""
    seq_len, query_len, tokens_back, tokens_ahead = request
    # Worked out for each token, because a thread holds fewer tokens than rows.
    b_query_token = o_token - (seq_len - query_len)
    b_first_row = tl.maximum(b_query_token - tokens_ahead, 0) * GROUP_SIZE
    b_end_token = tl.where(o_token < seq_len, tl.minimum(b_query_token + tokens_back, query_len), 0)
    b_end_row = b_end_token * GROUP_SIZE
    m_seen = (b_first_row[:, None] <= o_row[None, :]) & (o_row[None, :] < b_end_row[:, None])
    if len(image) > 0:
        m_seen |= (image[0][None, :] <= o_token[:, None]) & (o_token[:, None] < image[1][None, :])
    return tl.where(m_seen, b_scores, -float("inf"))
