"""Samples a server's memory in the background and keeps the peak."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Self

import psutil

from genesis_lab.server.gpus import Gpu
from genesis_lab.server.sampler import Sampler


class PeakMemory(Sampler):
    """Tracks the bytes in use on the fullest GPU or, on a CPU, the server's resident bytes."""

    def __init__(
        self, list_processes: Callable[[], list[psutil.Process]], gpus: Sequence[Gpu], alone: bool
    ) -> None:
        self._list_processes = list_processes
        self._used_before = {gpu: gpu.used_bytes() for gpu in gpus}
        self._is_alone = alone
        self.bytes: int | None = None

    def __enter__(self) -> Self:
        self._processes = self._list_processes()
        return super().__enter__()

    def _take_sample(self) -> None:
        self.bytes = max(self.bytes or 0, self._used_bytes()) or None

    def now(self) -> int:
        """Returns the bytes in use at this moment, without changing the peak."""
        self._processes = self._list_processes()
        return self._used_bytes()

    def _used_bytes(self) -> int:
        if self._used_before:
            return max(map(self._used_on_gpu, self._used_before))
        resident = 0
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                resident += process.memory_info().rss
        return resident

    def _used_on_gpu(self, gpu: Gpu) -> int:
        bytes_by_process = gpu.bytes_by_process()
        server_bytes = sum(bytes_by_process.get(process.pid, 0) for process in self._processes)
        if server_bytes or not self._is_alone:
            return server_bytes
        # In a container, NVML reports the host's process ids. Take the whole card's growth.
        return gpu.used_bytes() - self._used_before[gpu]
