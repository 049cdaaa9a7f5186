"""P77's policy: how many tokens to draft, given how many have been accepted lately."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple


@dataclass(frozen=True)
class DepthPolicy:
    """P77's tunables. Each field is a GENESIS_P77_* variable, in lower case."""

    steps: Sequence[int]
    ema_alpha: float
    warmup_batches: int
    update_interval: int
    hysteresis_down: float
    hysteresis_up: float
    disable_threshold: float
    probe_interval: int
    log_every: int

    def depths(self, max_depth: int) -> list[int]:
        """Returns the depths to choose from, in rising order.

        The configured depth, `max_depth`, is the ceiling, since vLLM sized its buffers for it.
        """
        return sorted({step for step in self.steps if step < max_depth} | {max_depth})


class Acceptance(NamedTuple):
    """How well the drafts did, in one step or as a moving average."""

    drafts_per_request: float
    # The fraction of requests whose first draft was accepted.
    first_draft_rate: float


class DepthController:
    """Picks one depth for the whole batch, because CUDA graphs need requests of equal length."""

    def __init__(self, policy: DepthPolicy, max_depth: int) -> None:
        self.policy = policy
        self.depth = max_depth
        self._nonzero_depths = [depth for depth in policy.depths(max_depth) if depth]
        self._steps_until_update = max(policy.warmup_batches, 1)
        self._average: Acceptance | None = None

    def observe(self, accepted_per_request: Sequence[int]) -> None:
        """Records one decode step, given the accepted drafts of each request that had any."""
        if self.depth == 0:
            self._steps_until_update -= 1
            if self._steps_until_update == 0:
                self._average = None
                self._set_depth(self._nonzero_depths[0])
        elif accepted_per_request:
            self._average = self._updated_average(accepted_per_request)
            self._steps_until_update -= 1
            if self._steps_until_update == 0:
                self._set_depth(self._best_depth(self._average))

    def _updated_average(self, accepted_per_request: Sequence[int]) -> Acceptance:
        """Returns the exponential moving average with this step in it."""
        latest = Acceptance(
            drafts_per_request=fmean(accepted_per_request),
            first_draft_rate=fmean(count > 0 for count in accepted_per_request),
        )
        previous = self._average or latest
        alpha = self.policy.ema_alpha
        return Acceptance(
            *(old + alpha * (new - old) for old, new in zip(previous, latest, strict=True))
        )

    def _set_depth(self, depth: int) -> None:
        self.depth = depth
        self._steps_until_update = (
            self.policy.update_interval if depth else self.policy.probe_interval
        )

    def _best_depth(self, average: Acceptance) -> int:
        """Returns the shallowest depth that is at least half a draft above the accepted average."""
        if average.first_draft_rate < self.policy.disable_threshold and 0 in self.policy.steps:
            return 0
        for depth in self._nonzero_depths:
            is_shallower = depth < self.depth
            slack = -self.policy.hysteresis_down if is_shallower else self.policy.hysteresis_up
            if average.drafts_per_request <= depth - 0.5 + slack:
                return depth
        return self._nonzero_depths[-1]
