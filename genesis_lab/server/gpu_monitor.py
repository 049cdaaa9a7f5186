"""Monitors the GPUs during a measurement: energy, throttling and other processes."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import pynvml

from genesis_lab.server.gpus import Gpu
from genesis_lab.server.sampler import Sampler

THROTTLED = "throttled"
SHARED = "shared its GPU"
# Reaching the power limit is not among them: many cards are run that way on purpose.
_THROTTLE_REASONS = (
    pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)

Reading = TypeVar("Reading")


class GpuMonitor(Sampler):
    """Collects `flags` for throttled and shared GPUs while a `with` block lasts.

    `expected_processes` is how many processes of ours are on each GPU, if that is known.
    """

    def __init__(self, gpus: Sequence[Gpu], expected_processes: int | None) -> None:
        self._handles = [pynvml.nvmlDeviceGetHandleByIndex(gpu.index) for gpu in gpus]
        self._expected_processes = expected_processes
        self.flags: set[str] = set()

    def _query_gpus(self, query: Callable[[object], Reading]) -> list[Reading]:
        """Returns one reading per GPU, or none if the driver does not support the query."""
        with contextlib.suppress(pynvml.NVMLError):
            return list(map(query, self._handles))
        return []

    def energy_joules(self) -> float | None:
        """Returns the energy that the GPUs have used since the driver loaded, if it is known."""
        millijoules: list[int] = self._query_gpus(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        return sum(millijoules) / 1000 or None

    def power_limit_watts(self) -> float | None:
        milliwatts: list[int] = self._query_gpus(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        return max(milliwatts, default=0) / 1000 or None

    def _take_sample(self) -> None:
        reasons = self._query_gpus(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        if any(reason & _THROTTLE_REASONS for reason in reasons):
            self.flags.add(THROTTLED)
        # Processes are only counted: in a container, the driver's process ids are the host's.
        process_counts = map(len, self._query_gpus(pynvml.nvmlDeviceGetComputeRunningProcesses))
        if self._expected_processes and max(process_counts, default=0) > self._expected_processes:
            self.flags.add(SHARED)
