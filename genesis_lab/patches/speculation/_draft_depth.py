"""P77's policy: how many tokens to draft, given how many have been accepted lately."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Policy:
    steps: Sequence[int]
    ema_alpha: float
    warmup_batches: int
    update_interval: int
    hysteresis_down: float
    hysteresis_up: float
    disable_threshold: float
    probe_interval: int
    log_every: int

    def depths(self, configured: int) -> list[int]:
        """The configured depth is the ceiling, since vLLM sized its buffers for it."""
        return sorted({step for step in self.steps if step < configured} | {configured})


class DraftDepth:
    """One depth for the whole batch, because CUDA graphs need requests of equal length."""

    def __init__(self, policy: Policy, configured: int) -> None:
        self.policy = policy
        self.depth = configured
        self._drafting = [depth for depth in policy.depths(configured) if depth]
        self._until_update = max(policy.warmup_batches, 1)
        # Moving averages of accepted drafts a request, and of "its first draft was accepted".
        self._averages: tuple[float, float] | None = None

    def observe(self, accepted: Sequence[int]) -> None:
        """One decode step: the accepted drafts of each request that had any to verify."""
        if self.depth == 0:
            self._until_update -= 1
            if self._until_update == 0:
                self._averages = None
                self._move_to(self._drafting[0])
        elif accepted:
            now = fmean(accepted), fmean(count > 0 for count in accepted)
            old, alpha = self._averages or now, self.policy.ema_alpha
            self._averages = old[0] + alpha * (now[0] - old[0]), old[1] + alpha * (now[1] - old[1])
            self._until_update -= 1
            if self._until_update == 0:
                self._move_to(self._best_depth(*self._averages))

    def _move_to(self, depth: int) -> None:
        self.depth = depth
        self._until_update = self.policy.update_interval if depth else self.policy.probe_interval

    def _best_depth(self, accepted: float, first_accepted: float) -> int:
        """The shallowest depth that leaves half a draft of room above the accepted average."""
        if first_accepted < self.policy.disable_threshold and 0 in self.policy.steps:
            return 0
        for depth in self._drafting:
            slack = (
                -self.policy.hysteresis_down if depth < self.depth else self.policy.hysteresis_up
            )
            if accepted <= depth - 0.5 + slack:
                return depth
        return self._drafting[-1]
