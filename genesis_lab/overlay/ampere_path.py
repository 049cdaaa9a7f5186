"""Makes a newer card run what an RTX 3090 would, so that this code can be tested without one."""

import os
from collections.abc import Mapping

from genesis_lab.catalogue.declaration import ON


def is_requested(environ: Mapping[str, str]) -> bool:
    return environ.get("GENESIS_LAB_AMPERE_PATH", "").lower() in ON


class _EveryDevice(dict[int, int]):
    """A cache by device index that holds 1, for true, for every device."""

    def __contains__(self, device: object) -> bool:
        return True

    def __missing__(self, device: int) -> int:
        return 1


def _report_sm86() -> None:
    """Makes vLLM see an RTX 3090's compute capability, and so choose and refuse as it would."""
    from vllm.platforms import current_platform
    from vllm.platforms.interface import DeviceCapability, Platform

    platform = type(current_platform)
    platform.get_device_capability = classmethod(lambda cls, device_id=0: DeviceCapability(8, 6))
    # The CUDA platform's own remembers its earlier answers.
    platform.has_device_capability = vars(Platform)["has_device_capability"]


def install() -> None:
    from vllm.platforms import current_platform
    from vllm.v1.attention.ops import triton_turboquant_decode

    # Triton then lowers for SM 8.6, and assembles that PTX for the card that is here.
    os.environ["TRITON_OVERRIDE_ARCH"] = "sm86"
    # vLLM's cache of which cards lack e4m3.
    triton_turboquant_decode._FP8_E4B15 = _EveryDevice()
    if current_platform.is_cuda():
        _report_sm86()
