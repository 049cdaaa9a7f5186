"""The GPUs that a server would see, through NVML, which creates no CUDA context."""

from collections.abc import Mapping
from dataclasses import dataclass

import pynvml


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    total_bytes: int
    driver: str

    def used_bytes(self) -> int:
        handle = pynvml.nvmlDeviceGetHandleByIndex(self.index)
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).used)

    def bytes_by_process(self) -> dict[int, int]:
        handle = pynvml.nvmlDeviceGetHandleByIndex(self.index)
        try:
            users = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        except pynvml.NVMLError:
            return {}
        return {user.pid: user.usedGpuMemory for user in users if user.usedGpuMemory}


def visible(environ: Mapping[str, str]) -> list[Gpu]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
    indices = list(range(len(handles)))
    if (chosen := environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        indices = [
            index
            for word in filter(None, map(str.strip, chosen.split(",")))
            for index, handle in enumerate(handles)
            if word == str(index) or pynvml.nvmlDeviceGetUUID(handle).startswith(word)
        ]
    return [
        Gpu(
            index,
            pynvml.nvmlDeviceGetName(handles[index]),
            int(pynvml.nvmlDeviceGetMemoryInfo(handles[index]).total),
            pynvml.nvmlSystemGetDriverVersion(),
        )
        for index in indices
    ]
