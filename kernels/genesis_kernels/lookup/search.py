"""Finds each request's best place and copies from it, in one launch and with no host sync.

Several programs share a request's text. The last one to finish writes the drafts.
"""

import torch
import triton
import triton.language as tl

from genesis_kernels.lookup import rules

MAX_MATCH = tl.constexpr(rules.MAX_MATCH)
NEAR_BONUS = tl.constexpr(rules.NEAR_BONUS)
MAX_DELETED = tl.constexpr(rules.MAX_DELETED)
MAX_INSERTED = tl.constexpr(rules.MAX_INSERTED)
GOOD_SCORE = tl.constexpr(rules.GOOD_SCORE)
ANCHOR_MATCH = tl.constexpr(rules.ANCHOR_MATCH)
# A rank holds the score, then the closeness to the expected place, then the place.
SCORE_SHIFT = tl.constexpr(42)
CLOSENESS_SHIFT = tl.constexpr(32)
MAX_CLOSENESS = tl.constexpr(1023)
# This many tokens are compared before a program asks whether any place still matches.
ROUND_TOKENS = tl.constexpr(8)
BLOCK_PLACES = 1024
MAX_PROGRAMS = 256


@triton.jit
def _match_lengths(p_text: tl.tensor, i_place: tl.tensor, length: tl.tensor) -> tl.tensor:
    b_is_alive = (i_place > 0) & (i_place < length)
    b_is_alive &= tl.load(p_text + i_place - 1, b_is_alive, -1) == tl.load(p_text + length - 1)
    b_match = b_is_alive.to(tl.int32)
    compared = tl.full((), 1, tl.int32)
    while (compared < MAX_MATCH) & (tl.max(b_is_alive.to(tl.int32)) > 0):
        # With one mask for the whole round, its loads need not wait for each other.
        b_was_alive = b_is_alive
        for i_step in tl.static_range(1, ROUND_TOKENS + 1):
            back = compared + i_step
            b_token = tl.load(p_text + i_place - back, b_was_alive & (i_place >= back), -1)
            b_is_alive &= b_token == tl.load(p_text + length - back, length >= back, -2)
            b_match += b_is_alive.to(tl.int32)
        compared += ROUND_TOKENS
    return tl.minimum(b_match, MAX_MATCH)


@triton.jit
def _best_rank(
    p_text: tl.tensor,
    length: tl.tensor,
    anchor_place: tl.tensor,
    anchor_length: tl.tensor,
    BLOCK_PLACES: tl.constexpr,
) -> tl.tensor:
    """Returns the highest rank among this program's places."""
    written = length - anchor_length
    expected = anchor_place + written
    has_anchor = (anchor_length > 0) & (written <= MAX_INSERTED)
    b_best = tl.zeros((BLOCK_PLACES,), tl.int64)
    for i_first in range(
        tl.program_id(0) * BLOCK_PLACES, length, tl.num_programs(0) * BLOCK_PLACES
    ):
        i_place = i_first + tl.arange(0, BLOCK_PLACES)
        b_match = _match_lengths(p_text, i_place, length)
        b_is_near = has_anchor & (i_place >= anchor_place) & (i_place <= expected + MAX_DELETED)
        b_score = b_match + tl.where(b_is_near, NEAR_BONUS, 0)
        b_closeness = tl.where(b_is_near, MAX_CLOSENESS - tl.abs(i_place - expected), 0)
        b_rank = b_score.to(tl.int64) << SCORE_SHIFT
        b_rank += (b_closeness.to(tl.int64) << CLOSENESS_SHIFT) + i_place
        # With no match at all, a token may just have been replaced. The last resort repeats one.
        b_is_guess = (b_is_near & (i_place == expected)) | (i_place == length - 1)
        b_best = tl.maximum(b_best, tl.where((b_match > 0) | b_is_guess, b_rank, 0))
    return tl.max(b_best)


@triton.jit(do_not_specialize_on_alignment=["p_requests"])
def _look_up_kernel(
    p_texts: tl.tensor,
    p_lengths: tl.tensor,
    p_requests: tl.tensor,
    p_anchors: tl.tensor,
    p_scratch: tl.tensor,
    p_drafts: tl.tensor,
    p_matches: tl.tensor,
    p_is_good: tl.tensor,
    TEXT_STRIDE: tl.constexpr,
    VOCAB_SIZE: tl.constexpr,
    NUM_DRAFTS: tl.constexpr,
    BLOCK_DRAFTS: tl.constexpr,
    BLOCK_PLACES: tl.constexpr,
) -> None:
    i_row = tl.program_id(1)
    i_request = tl.load(p_requests + i_row).to(tl.int64)
    p_text = p_texts + i_request * TEXT_STRIDE
    length = tl.load(p_lengths + i_request)
    p_anchor = p_anchors + 2 * i_request
    rank = _best_rank(p_text, length, tl.load(p_anchor), tl.load(p_anchor + 1), BLOCK_PLACES)

    p_rank = p_scratch + 2 * i_row
    p_num_finished = p_rank + 1
    tl.atomic_max(p_rank, rank)
    if tl.atomic_add(p_num_finished, 1) == tl.num_programs(0) - 1:
        tl.store(p_num_finished, 0)
        rank = tl.atomic_xchg(p_rank, 0)
        place = rank.to(tl.int32)
        score = (rank >> SCORE_SHIFT).to(tl.int32)
        is_near = ((rank >> CLOSENESS_SHIFT) & MAX_CLOSENESS) > 0
        match = score - tl.where(is_near, NEAR_BONUS, 0)
        is_good = score >= GOOD_SCORE
        tl.store(p_matches + i_row, tl.where(is_good, match, 0))
        tl.store(p_is_good + i_row, is_good)
        moves_anchor = is_good & (is_near | (match >= ANCHOR_MATCH))
        tl.store(p_anchor, place, moves_anchor)
        tl.store(p_anchor + 1, length, moves_anchor)

        # A copy that reaches the text's end goes on with what it has copied.
        i_draft = tl.arange(0, BLOCK_DRAFTS)
        b_drafts = tl.load(p_text + place + i_draft % (length - place))
        # A prompt's image may stand there as an id that the model cannot embed.
        b_drafts = tl.where((b_drafts >= 0) & (b_drafts < VOCAB_SIZE), b_drafts, 0)
        tl.store(p_drafts + i_row * NUM_DRAFTS + i_draft, b_drafts, i_draft < NUM_DRAFTS)


class Lookup:
    """The anchors of a server's requests, and the results of its latest step, by row."""

    def __init__(
        self, max_num_reqs: int, num_drafts: int, vocab_size: int, device: torch.device
    ) -> None:
        # By request. Zero its row when a new request takes the slot.
        self.anchors = torch.zeros(max_num_reqs, 2, dtype=torch.int32, device=device)
        self.drafts = torch.zeros(max_num_reqs, num_drafts, dtype=torch.int64, device=device)
        # The length of a good match, or 0.
        self.matches = torch.zeros(max_num_reqs, dtype=torch.int32, device=device)
        self.is_good = torch.zeros(max_num_reqs, 1, dtype=torch.bool, device=device)
        self._scratch = torch.zeros(max_num_reqs, 2, dtype=torch.int64, device=device)
        self._vocab_size = vocab_size

    def __call__(
        self, texts: torch.Tensor, lengths: torch.Tensor, requests: torch.Tensor, max_length: int
    ) -> None:
        """Fills one row of the results for each of `requests`.

        texts: [requests, tokens], on the GPU or mapped from the host
        lengths: [requests], each at least 1
        max_length: about the longest of these texts, which only sizes the launch
        """
        assert texts.stride(1) == 1 and lengths.is_contiguous() and requests.is_contiguous()
        num_programs = min(max_length // BLOCK_PLACES + 1, MAX_PROGRAMS)
        num_drafts = self.drafts.shape[1]
        _look_up_kernel[num_programs, len(requests)](
            texts,
            lengths,
            requests,
            self.anchors,
            self._scratch,
            self.drafts,
            self.matches,
            self.is_good,
            TEXT_STRIDE=texts.stride(0),
            VOCAB_SIZE=self._vocab_size,
            NUM_DRAFTS=num_drafts,
            BLOCK_DRAFTS=triton.next_power_of_2(num_drafts),
            BLOCK_PLACES=BLOCK_PLACES,
            # Left to itself, the compiler for SM 12.0 stops at 128 and spills.
            maxnreg=168,
        )
