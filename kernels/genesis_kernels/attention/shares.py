"""Device functions that share a batch's cached tokens among programs, by length.

The grid has `num_shares` programs for the splits of long requests, and then one for each request,
which serves it if it is not split. A request gets the whole shares that its part of the batch's
tiles is worth. All of it is worked out on the device, so a captured graph is right at any length.
"""

import triton
import triton.language as tl

from genesis_kernels.attention.sight import first_visible

# One warp's lanes, so that sums over requests need no shared memory.
REQUESTS_AT_ONCE = tl.constexpr(32)
# From so many requests, a split of one tile saves less time than its merge takes.
MANY_REQUESTS = tl.constexpr(8)


@triton.jit
def _count_tiles(batch: tl.tuple, o_request: tl.tensor, TOKENS: tl.constexpr) -> tl.tensor:
    """Returns the tiles that requests attend to."""
    p_query_start_loc, p_seq_lens, num_reqs, tokens_back = batch
    m_request = o_request < num_reqs
    b_query_start = tl.load(p_query_start_loc + o_request, m_request, 0)
    b_query_len = tl.load(p_query_start_loc + o_request + 1, m_request, 0) - b_query_start
    b_seq_len = tl.load(p_seq_lens + o_request, m_request, 0)
    b_first_tile = first_visible(b_seq_len, b_query_len, tokens_back) // TOKENS
    return tl.where(b_query_len > 0, tl.cdiv(b_seq_len, TOKENS) - b_first_tile, 0)


@triton.jit
def _share_among_requests(
    batch: tl.tuple, i_share: tl.tensor, num_shares: tl.tensor, TOKENS: tl.constexpr
) -> tl.tuple:
    num_reqs = batch[2]
    o_lane = tl.arange(0, REQUESTS_AT_ONCE)
    total_tiles = 0
    for first_request in range(0, num_reqs, REQUESTS_AT_ONCE):
        total_tiles += tl.sum(_count_tiles(batch, first_request + o_lane, TOKENS))
    # A little over, so that rounding cannot take a whole share from a request.
    shares_per_tile = (num_shares + 0.25) / tl.maximum(total_tiles, 1)
    shares_per_tile = tl.minimum(shares_per_tile, tl.where(num_reqs < MANY_REQUESTS, 1.0, 0.5))

    i_request = 0
    num_splits = 0
    i_split = 0
    shares_taken = 0
    for first_request in range(0, num_reqs, REQUESTS_AT_ONCE):
        o_request = first_request + o_lane
        b_splits = (_count_tiles(batch, o_request, TOKENS) * shares_per_tile).to(tl.int32)
        b_shares = tl.where(b_splits > 1, b_splits, 0)
        b_split = i_share - (shares_taken + tl.cumsum(b_shares) - b_shares)
        m_split = (b_split >= 0) & (b_split < b_shares)
        m_whole = (o_request == i_share - num_shares) & (b_shares == 0)
        i_request += tl.sum(tl.where(m_split | m_whole, o_request, 0))
        num_splits += tl.sum(tl.where(m_split, b_shares, m_whole))
        i_split += tl.sum(tl.where(m_split, b_split, 0))
        shares_taken += tl.sum(b_shares)
    return i_request, num_splits, i_split


@triton.jit
def find_share(
    batch: tl.tuple, i_share: tl.tensor, num_shares: tl.tensor, TOKENS: tl.constexpr
) -> tl.tuple:
    """Returns a program's request, that request's number of splits, and its own split.

    The number of splits is 0 for a program that has nothing to do.

    batch: pointers to `query_start_loc` and `seq_lens`, the number of requests, and the layer's
        `Scoring.tokens_back`
    """
    if batch[2] == 1:
        # A lone request takes every share that it can use, and is spared the sums.
        i_request = 0
        i_split = i_share
        num_splits = tl.maximum(tl.minimum(_count_tiles(batch, 0, TOKENS), num_shares), 1)
        num_splits = tl.where(i_split < num_splits, num_splits, 0)
    else:
        i_request, num_splits, i_split = _share_among_requests(batch, i_share, num_shares, TOKENS)
    return i_request, num_splits, i_split


@triton.jit
def split_bounds(
    first: tl.tensor,
    end: tl.tensor,
    i_split: tl.tensor,
    num_splits: tl.tensor,
    TOKENS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the start and the end of a split. Splits differ by one tile at most."""
    # Triton 3.8 divides by the 0 that `find_share` starts from, and crashes.
    num_splits = tl.maximum(num_splits, 1)
    first_tile = first // TOKENS
    num_tiles = tl.maximum(tl.cdiv(end, TOKENS) - first_tile, 0)
    start_tile = first_tile + i_split * num_tiles // num_splits
    end_tile = first_tile + (i_split + 1) * num_tiles // num_splits
    return start_tile * TOKENS, tl.minimum(end_tile * TOKENS, end)
