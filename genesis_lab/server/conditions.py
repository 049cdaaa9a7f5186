"""What the GPUs went through while something was timed: energy, throttling and other users."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import pynvml

from genesis_lab.server.gpus import Gpu
from genesis_lab.server.sampler import Sampler

THROTTLED, SHARED = "throttled", "shared its GPU"
# Reaching the power limit is not among them: many cards are run that way on purpose.
_SLOWDOWNS = (
    pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)


class Conditions(Sampler):
    """`own_users` is how many processes of ours are on each GPU, if that is known."""

    def __init__(self, gpus: Sequence[Gpu], own_users: int | None) -> None:
        self._handles = [pynvml.nvmlDeviceGetHandleByIndex(gpu.index) for gpu in gpus]
        self._own_users = own_users
        self.flags: set[str] = set()

    def _each(self, read: Callable[[Any], Any]) -> list[Any]:
        """Empty if the driver does not tell."""
        with contextlib.suppress(pynvml.NVMLError):
            return list(map(read, self._handles))
        return []

    def joules(self) -> float | None:
        """So far, since the driver loaded."""
        return sum(self._each(pynvml.nvmlDeviceGetTotalEnergyConsumption)) / 1000 or None

    def power_limit_watts(self) -> float | None:
        return max(self._each(pynvml.nvmlDeviceGetEnforcedPowerLimit), default=0) / 1000 or None

    def _take_sample(self) -> None:
        reasons = self._each(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        if any(reason & _SLOWDOWNS for reason in reasons):
            self.flags.add(THROTTLED)
        # By number: in a container, the driver's process ids are the host's.
        users = map(len, self._each(pynvml.nvmlDeviceGetComputeRunningProcesses))
        if self._own_users and max(users, default=0) > self._own_users:
            self.flags.add(SHARED)
