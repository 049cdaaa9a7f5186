"""How many drafts the next step verifies, from how each request's copying has gone so far."""

from collections.abc import Sequence
from dataclasses import dataclass

# The values of `rejection_sample_method` that look at a draft before they accept it.
EXACT_ACCEPTANCE = ("standard", "block")
# As in the kernel, which this module must not import.
MAX_MATCH = 32
# With the token before them, these fill tiles of 16 and 32 rows.
MIDDLE_LENGTHS = (15, 31)
# A long step has at most this many rows. Beyond them, rows are no longer cheap on any card.
MAX_ROWS = 64
# What is kept of the record of earlier copies when one ends.
MEMORY = 0.8
# Before any copy has ended, one is expected to go on for this share of its match.
MATCH_WEIGHT = 0.25
# A request whose copies run this long is taken to be editing, and may soon find its place again.
EDITING_RUN = 16
RESUMING_CHANCE = 0.4
RESUMING_STEPS = 2
# The share of a short step's rows that a drafter turns into tokens.
DRAFTER_YIELD = 0.75
# A long step must promise this much more than a short one.
MARGIN = 1.1


def long_lengths(drafter_depth: int, max_drafts: int) -> tuple[int, ...]:
    """Returns the lengths above the drafter's own, in rising order. Each has CUDA graphs."""
    lengths = sorted({min(length, max_drafts) for length in (*MIDDLE_LENGTHS, max_drafts)})
    return tuple(length for length in lengths if length > drafter_depth)


def max_requests(length: int) -> int:
    return MAX_ROWS // (1 + length)


@dataclass
class CopyRecord:
    """How well the lookup has foretold one request's tokens, whether or not it drafted them."""

    # The latest good match, or 0.
    match: int = 0
    # The tokens that have followed the present match.
    run: int = 0
    steps_without_match: int = 0
    followed: float = 0
    ended: float = 0

    def observe(self, num_new_tokens: int, match: int) -> None:
        """Takes the tokens of one step, and the match that the lookup found after them."""
        if self.match and match >= min(self.match + num_new_tokens, MAX_MATCH):
            self.followed += num_new_tokens
            self.run += num_new_tokens
        elif self.match:
            self.followed = MEMORY * self.followed + num_new_tokens - 1
            self.ended = MEMORY * self.ended + 1
            self.run = 0
        self.match = match
        self.steps_without_match = 0 if match else self.steps_without_match + 1

    def extra_tokens(self, length: int, drafter_depth: int, tokens_in_flight: int) -> float:
        """Returns how many more tokens a long block should give than the drafter's."""
        mean_run = (self.followed + MATCH_WEIGHT * self.match) / (self.ended + 1)
        survival = mean_run / (mean_run + 1)
        # Under async scheduling, a step that the scheduler has not seen yet may end the copy.
        chance = survival**tokens_in_flight if self.match else 0
        if mean_run >= EDITING_RUN and self.steps_without_match <= RESUMING_STEPS:
            chance += (1 - chance) * RESUMING_CHANCE
        return (
            chance * (survival ** (1 + drafter_depth) - survival ** (1 + length)) * (mean_run + 1)
        )


def choose_length(
    requests: Sequence[tuple[CopyRecord, int]],
    drafter_depth: int,
    lengths: Sequence[int],
    row_cost: float,
) -> int:
    """Returns the length that promises the most tokens for the step's time.

    requests: the record of each, and its tokens in flight
    row_cost: the time of one row, as a share of the step's fixed time
    """

    def speed(length: int) -> float:
        tokens = sum(
            DRAFTER_YIELD * (1 + drafter_depth)
            + record.extra_tokens(length, drafter_depth, tokens_in_flight)
            for record, tokens_in_flight in requests
        )
        margin = 1 if length == drafter_depth else MARGIN
        return tokens / (1 + row_cost * len(requests) * (1 + length)) / margin

    return max((drafter_depth, *lengths), key=speed)
