"""One edge: what the probes so far say about it, and which length to try next.

A probe that is served costs seconds and one that is fatal costs a boot, so the search climbs from
below where plain bisection would halve.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from genesis_lab.workloads.ceilings import BOOT, SERVED, TIMED_OUT, Probe

# A climb cuts what is unknown into this many strides.
STRIDES = 8
# After this many boots, estimates that have not closed an edge give way to halving.
TRUSTED_ESTIMATES = 5


def _bound(probe: Probe) -> int:
    return min(probe.tokens, probe.failed_by or probe.tokens)


@dataclass(frozen=True)
class Edge:
    """Lengths from `lowest` to `limit`. Each probe comes with the number of its boot."""

    sightings: Sequence[tuple[int, Probe]]
    lowest: int
    limit: int
    resolution: int

    @cached_property
    def probes(self) -> list[Probe]:
        return [probe for _, probe in self.sightings]

    @cached_property
    def failure(self) -> Probe | None:
        """The one that failed earliest."""
        return min((probe for probe in self.probes if probe.failed), key=_bound, default=None)

    @property
    def high(self) -> int | None:
        return _bound(self.failure) if self.failure else None

    @cached_property
    def served(self) -> list[int]:
        return [probe.tokens for probe in self.probes if probe.outcome == SERVED]

    @property
    def low(self) -> int | None:
        """The longest that was served, with no failure at or below it."""
        return max((n for n in self.served if not self.high or n < self.high), default=None)

    @property
    def max_flaky_length(self) -> int | None:
        """The longest that got through at or past a failure, if any did."""
        if not (self.failure and self.high):
            return None
        # A prompt's last step also samples and drafts, so a longer prompt may pass where it died.
        passed_from = self.high + (self.high == self.failure.tokens)
        through = [n for n in self.served if n >= self.high]
        through += [p.reached for p in self.probes if p.reached and p.reached >= passed_from]
        return max(through, default=None)

    @property
    def undecided_from(self) -> int | None:
        """Where two probes have timed out, short of any failure."""
        low, high = self.low or 0, self.high or self.limit + 1
        slow = sorted(p.tokens for p in self.probes if p.outcome == TIMED_OUT and p.tokens > low)
        return slow[1] if len(slow) > 1 and slow[1] <= high else None

    @property
    def _top(self) -> int:
        return self.undecided_from or self.high or self.limit + 1

    @property
    def is_closed(self) -> bool:
        if self.low is None or self._top > self.limit:
            return self.low == self.limit or self._top <= self.lowest
        return self._top - self.low <= self.resolution

    def _wanted_again(self, boot: int) -> int | None:
        """Each side must be seen on two boots. A death shows both: how far it got, and its step."""
        if low := self.low:
            passed = {b for b, p in self.sightings if _passed(p, low)}
            if len(passed) < (3 if self.max_flaky_length else 2) and boot not in passed:
                return low
        if self.high and not self.undecided_from and not self.max_flaky_length:
            high = max(self.high, self.lowest)
            failed = [(b, p) for b, p in self.sightings if p.failed and _bound(p) <= high]
            is_direct = any(probe.tokens <= high for _, probe in failed)
            if (len(failed) < 2 or not is_direct) and boot not in dict(failed):
                return high
        return None

    @property
    def is_confirmed(self) -> bool:
        return self.is_closed and self._wanted_again(boot=-1) is None

    def next_length(self, boot: int, confirm: bool, start: Callable[[], int | None]) -> int | None:
        """For the boot with that number. `start` gives a first guess, if there is one."""
        if self.is_closed:
            again = self._wanted_again(boot) if confirm else None
            # What a confirmation could not do in time twice stays unconfirmed.
            return None if again and self.timeout_multiplier(again) > 2 else again
        if self.probes and self.probes[-1].outcome == TIMED_OUT:
            length = self.probes[-1].tokens
            if length < self._top:
                return length
        length = self._guess() if self.probes else start() or self.limit
        return max(min(length, self._top - 1), (self.low or 0) + 1, self.lowest)

    def timeout_multiplier(self, length: int) -> int:
        """Doubles with each timeout at this length."""
        return 1 << sum(p.outcome == TIMED_OUT and p.tokens == length for p in self.probes)

    @property
    def expected(self) -> int | None:
        """The length that a boot's cache would just admit.

        A longer `max_model_len` can leave less room for the cache, so the estimate of a boot that
        asked too much is too low. Two boots give the slope.
        """
        known = [(p.tokens, p.estimate) for p in self.probes if p.estimate is not None]
        if not known or len(self.probes) > TRUSTED_ESTIMATES:
            return None
        asked, admitted = known[-1]
        other = max(known, key=lambda pair: abs(pair[0] - asked))
        slope = (admitted - other[1]) / (asked - other[0]) if other[0] != asked else 0
        return asked + int((admitted - asked) / (1 - min(slope, 0)))

    def _guess(self) -> int:
        floor, top, step = self.low or 0, self._top, self.resolution
        if self.probes[0].ceiling == BOOT:
            if (expected := self.expected) is not None:
                return max(expected if expected < top else top - step, floor and floor + step)
            # What fails with no estimate may fail at any length.
            return (floor + top) // 2 if floor else self.lowest
        if self.failure and self.failure.reached is not None and self.failure.reached > floor:
            return self.failure.reached
        if top > self.limit:
            return floor + max(floor - self.served[0], step)
        if self.undecided_from or not (self.failure and self.failure.was_fatal):
            return (floor + top) // 2
        earlier = self.probes[: self.probes.index(self.failure)]
        base = max((p.tokens for p in earlier if p.outcome == SERVED and p.tokens < top), default=0)
        return floor + step * -(-(top - base) // (STRIDES * step))


def _passed(probe: Probe, length: int) -> bool:
    return (probe.tokens if probe.outcome == SERVED else probe.reached or 0) >= length
