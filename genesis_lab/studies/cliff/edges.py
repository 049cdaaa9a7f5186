"""One ceiling's edge: what the probes so far say about it, and which length to try next.

A probe that is served costs seconds and one that is fatal costs a boot, so the search climbs from
below where plain bisection would halve.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from genesis_lab.workloads.ceilings import BOOT, SERVED, TIMED_OUT, Probe

# A climb from below cuts the unknown range into this many strides.
STRIDES = 8
# After this many boots, estimates that have not closed an edge give way to bisection.
MAX_BOOTS_BY_ESTIMATE = 5


def _fails_by(probe: Probe) -> int:
    """Returns the shortest length by which a failed probe is known to have failed."""
    return min(probe.tokens, probe.failed_by or probe.tokens)


def _got_through(probe: Probe, length: int) -> bool:
    """Whether the server processed that many of the probe's tokens, even if it crashed later."""
    processed = probe.tokens if probe.outcome == SERVED else probe.reached or 0
    return processed >= length


@dataclass(frozen=True)
class Edge:
    """Where served lengths give way to failing ones, from `min_length` to `max_length` tokens."""

    # Each probe, after the index of its boot.
    indexed_probes: Sequence[tuple[int, Probe]]
    min_length: int
    max_length: int
    resolution: int

    @cached_property
    def probes(self) -> list[Probe]:
        return [probe for _, probe in self.indexed_probes]

    @property
    def boot_count(self) -> int:
        return len({boot_index for boot_index, _ in self.indexed_probes})

    @cached_property
    def failure(self) -> Probe | None:
        """The probe that failed at the shortest length."""
        return min((probe for probe in self.probes if probe.failed), key=_fails_by, default=None)

    @property
    def fails_by(self) -> int | None:
        """The shortest length that is known to fail."""
        return _fails_by(self.failure) if self.failure else None

    @cached_property
    def served_lengths(self) -> list[int]:
        return [probe.tokens for probe in self.probes if probe.outcome == SERVED]

    @property
    def longest_served(self) -> int | None:
        """The longest length that was served, with no failure at or below it."""
        fails_by = self.fails_by or math.inf
        return max((length for length in self.served_lengths if length < fails_by), default=None)

    @property
    def max_flaky_length(self) -> int | None:
        """The longest length that got through at or past a failure, if any did."""
        if not (self.failure and self.fails_by):
            return None
        # A prompt's last step also samples and drafts, so a longer prompt may get through the
        # very length at which a shorter one crashed.
        crashed_in_last_step = self.fails_by == self.failure.tokens
        flaky_from = self.fails_by + 1 if crashed_in_last_step else self.fails_by
        lengths = [length for length in self.served_lengths if length >= self.fails_by]
        lengths += [p.reached for p in self.probes if p.reached and p.reached >= flaky_from]
        return max(lengths, default=None)

    @property
    def undecided_from(self) -> int | None:
        """The length by which two probes have timed out, short of any failure."""
        timed_out = sorted(
            probe.tokens
            for probe in self.probes
            if probe.outcome == TIMED_OUT and probe.tokens > (self.longest_served or 0)
        )
        if len(timed_out) > 1 and timed_out[1] <= (self.fails_by or self.max_length + 1):
            return timed_out[1]
        return None

    @property
    def _upper_bound(self) -> int:
        """The shortest length that is not worth a probe."""
        return self.undecided_from or self.fails_by or self.max_length + 1

    @property
    def is_closed(self) -> bool:
        """Whether its two sides are within the resolution, or it lies outside the range."""
        if self.longest_served is None or self._upper_bound > self.max_length:
            return self.longest_served == self.max_length or self._upper_bound <= self.min_length
        return self._upper_bound - self.longest_served <= self.resolution

    def _length_to_confirm(self, boot_index: int | None) -> int | None:
        """Returns a side of the edge that is unconfirmed, and that this boot has not shown yet.

        Each side must be seen on two boots. A crash shows both: how far it got, and its step.
        """
        if served := self.longest_served:
            boots = {index for index, probe in self.indexed_probes if _got_through(probe, served)}
            boots_needed = 3 if self.max_flaky_length else 2
            if len(boots) < boots_needed and boot_index not in boots:
                return served
        if self.fails_by and not self.undecided_from and not self.max_flaky_length:
            failing = max(self.fails_by, self.min_length)
            failures = [
                (index, probe)
                for index, probe in self.indexed_probes
                if probe.failed and _fails_by(probe) <= failing
            ]
            was_probed_directly = any(probe.tokens <= failing for _, probe in failures)
            boots = {index for index, _ in failures}
            if (len(failures) < 2 or not was_probed_directly) and boot_index not in boots:
                return failing
        return None

    @property
    def is_confirmed(self) -> bool:
        return self.is_closed and self._length_to_confirm(boot_index=None) is None

    def next_length(
        self, boot_index: int, confirm: bool, first_guess: Callable[[], int | None]
    ) -> int | None:
        """Returns the length for that boot to try next, or None if it has nothing to add."""
        if self.is_closed:
            length = self._length_to_confirm(boot_index) if confirm else None
            # A confirmation that has timed out twice is given up.
            return None if length and self.timeout_multiplier(length) > 2 else length
        if not self.probes:
            length = first_guess() or self.max_length
        elif self.probes[-1].outcome == TIMED_OUT and self.probes[-1].tokens < self._upper_bound:
            return self.probes[-1].tokens
        elif self.probes[0].ceiling == BOOT:
            length = self._next_max_model_len()
        else:
            length = self._next_prompt_length()
        shortest_useful = max((self.longest_served or 0) + 1, self.min_length)
        return max(min(length, self._upper_bound - 1), shortest_useful)

    def timeout_multiplier(self, length: int) -> int:
        """Returns 1, doubled for each timeout at this length."""
        return 1 << sum(p.outcome == TIMED_OUT and p.tokens == length for p in self.probes)

    @property
    def estimated_max_model_len(self) -> int | None:
        """The length that a boot's KV cache would just hold.

        A longer `max_model_len` can leave less room for the cache, so the estimate of a boot that
        asked for too much is too low. Two boots give the slope.
        """
        estimates = [(p.tokens, p.estimate) for p in self.probes if p.estimate is not None]
        if not estimates or len(self.probes) > MAX_BOOTS_BY_ESTIMATE:
            return None
        requested, estimate = estimates[-1]
        far_requested, far_estimate = max(estimates, key=lambda pair: abs(pair[0] - requested))
        slope = 0.0
        if far_requested != requested:
            slope = min((estimate - far_estimate) / (requested - far_requested), 0)
        return requested + int((estimate - requested) / (1 - slope))

    def _next_max_model_len(self) -> int:
        booted = self.longest_served
        estimate = self.estimated_max_model_len
        if estimate is None:
            # A boot that fails with no estimate may fail at any length.
            return (booted + self._upper_bound) // 2 if booted else self.min_length
        if estimate >= self._upper_bound:
            estimate = self._upper_bound - self.resolution
        return max(estimate, booted + self.resolution if booted else 0)

    def _next_prompt_length(self) -> int:
        served = self.longest_served or 0
        upper_bound = self._upper_bound
        if self.failure and self.failure.reached is not None and self.failure.reached > served:
            return self.failure.reached
        if upper_bound > self.max_length:
            # Nothing has failed yet, so the distance from the first probe doubles.
            return served + max(served - self.served_lengths[0], self.resolution)
        if self.undecided_from or not (self.failure and self.failure.was_fatal):
            return (served + upper_bound) // 2
        before_failure = self.probes[: self.probes.index(self.failure)]
        climb_start = max(
            (p.tokens for p in before_failure if p.outcome == SERVED and p.tokens < upper_bound),
            default=0,
        )
        steps_per_stride = math.ceil((upper_bound - climb_start) / (STRIDES * self.resolution))
        return served + steps_per_stride * self.resolution
