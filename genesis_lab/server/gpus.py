"""Lists the GPUs that a server would see, through NVML, which creates no CUDA context."""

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
        """Returns the memory in use by process id, or nothing if the driver does not report it."""
        handle = pynvml.nvmlDeviceGetHandleByIndex(self.index)
        try:
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        except pynvml.NVMLError:
            return {}
        return {
            process.pid: process.usedGpuMemory for process in processes if process.usedGpuMemory
        }


def list_visible(environ: Mapping[str, str]) -> list[Gpu]:
    """Returns the GPUs that this environment's CUDA_VISIBLE_DEVICES selects, in its order."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
    indices = list(range(len(handles)))
    visible_devices = environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is not None:
        indices = [
            index
            for device_id in filter(None, map(str.strip, visible_devices.split(",")))
            for index, handle in enumerate(handles)
            if device_id == str(index) or pynvml.nvmlDeviceGetUUID(handle).startswith(device_id)
        ]
    return [
        Gpu(
            index=index,
            name=pynvml.nvmlDeviceGetName(handles[index]),
            total_bytes=int(pynvml.nvmlDeviceGetMemoryInfo(handles[index]).total),
            driver=pynvml.nvmlSystemGetDriverVersion(),
        )
        for index in indices
    ]
