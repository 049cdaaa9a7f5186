"""Chooses among the candidates, by their recorded speed and their recorded cost in perplexity."""

from collections.abc import Sequence
from typing import NamedTuple

from genesis_lab.recommend import records
from genesis_lab.recommend.candidates import Candidate, Capacity
from genesis_lab.recommend.drafter import DFLASH
from genesis_lab.sizing.fit import HEAVY, LIKELY
from genesis_lab.workloads.purposes import TYPICAL_TOKENS

# The most perplexity that is given up for speed, or for a context that falls short anyway.
PERPLEXITY_BUDGET = 0.05
# A context that is shorter than requested is rounded down to a multiple of this.
LENGTH_MULTIPLE = 1024


class Choice(NamedTuple):
    candidate: Candidate
    capacity: Capacity

    @property
    def tokens_at_worst(self) -> int:
        """The context that fits in the worst case, or 0 if it is too short to be of use."""
        max_model_len = self.capacity.max_model_len
        tokens = min(self.candidate.capacity(HEAVY).max_model_len, max_model_len)
        return tokens if tokens >= min(TYPICAL_TOKENS, max_model_len) else 0


class _Merit(NamedTuple):
    """What counts for a candidate, the weightiest first. More is better."""

    is_within_budget: bool
    # No record has a trained drafter's acceptance, so the user's own word outranks a step's time.
    has_named_drafter: bool
    speedup: float
    quality: float
    capacity_at_worst: Capacity


def _merit(candidate: Candidate) -> _Merit:
    cost = candidate.cache_cost.proven_increase if candidate.cache_cost else 0
    return _Merit(
        is_within_budget=cost <= PERPLEXITY_BUDGET,
        has_named_drafter=candidate.drafter == DFLASH,
        speedup=records.speedup(candidate.drafter),
        quality=-cost,
        capacity_at_worst=candidate.capacity(HEAVY),
    )


def _roomiest(ranked: Sequence[Candidate]) -> Choice | None:
    """Returns the first candidate with the most capacity, or None if that is of no use."""
    roomiest = max(ranked, key=lambda candidate: candidate.capacity(LIKELY))
    if roomiest.capacity(LIKELY).max_model_len == roomiest.request.tokens:
        # Only requests are short. One too many waits its turn, and cannot stop the boot.
        return Choice(roomiest, roomiest.capacity(LIKELY))
    # The length is ours to set here, so it is one that boots in the worst case, if any does.
    for case in (HEAVY, LIKELY):
        roomiest = max(ranked, key=lambda candidate: candidate.capacity(case))
        capacity = roomiest.capacity(case)
        if capacity.max_model_len >= TYPICAL_TOKENS:
            rounded = capacity.max_model_len // LENGTH_MULTIPLE * LENGTH_MULTIPLE
            return Choice(roomiest, capacity._replace(max_model_len=rounded))
    return None


def choose(candidates: Sequence[Candidate]) -> Choice | None:
    """Returns the best candidate that is likely to meet the purpose, or else the roomiest.

    Of equals it takes the first, whose cache is the most precise. None means that nothing fits.
    """
    ranked = sorted(candidates, key=_merit, reverse=True)
    for candidate in ranked:
        if candidate.meets_request(LIKELY):
            return Choice(candidate, candidate.capacity(LIKELY))
    within_budget = [candidate for candidate in ranked if _merit(candidate).is_within_budget]
    return _roomiest(within_budget) or _roomiest(ranked)
