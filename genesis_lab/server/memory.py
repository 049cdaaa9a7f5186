"""Samples a server's memory in the background and keeps the peak."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Self

import psutil

from genesis_lab.server.gpus import Gpu
from genesis_lab.server.sampler import Sampler


class PeakMemory(Sampler):
    """Bytes on the fullest GPU or, on a CPU, the resident bytes of all the server's processes."""

    def __init__(
        self, processes: Callable[[], list[psutil.Process]], gpus: Sequence[Gpu], alone: bool
    ) -> None:
        self._processes = processes
        self._used_before = {gpu: gpu.used_bytes() for gpu in gpus}
        self._alone = alone
        self.bytes: int | None = None

    def __enter__(self) -> Self:
        self._tree = self._processes()
        return super().__enter__()

    def _take_sample(self) -> None:
        self.bytes = max(self.bytes or 0, self._sample()) or None

    def now(self) -> int:
        self._tree = self._processes()
        return self._sample()

    def _sample(self) -> int:
        if self._used_before:
            return max(map(self._on_gpu, self._used_before))
        resident = 0
        for process in self._tree:
            with contextlib.suppress(psutil.Error):
                resident += process.memory_info().rss
        return resident

    def _on_gpu(self, gpu: Gpu) -> int:
        users = gpu.bytes_by_process()
        ours = sum(users.get(process.pid, 0) for process in self._tree)
        if ours or not self._alone:
            return ours
        # In a container, NVML reports the host's process ids. Take the whole card's growth.
        return gpu.used_bytes() - self._used_before[gpu]
