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


def install() -> None:
    from vllm.v1.attention.ops import triton_turboquant_decode

    # Triton then lowers for SM 8.6, and assembles that PTX for the card that is here.
    os.environ["TRITON_OVERRIDE_ARCH"] = "sm86"
    # vLLM's cache of which cards lack e4m3.
    triton_turboquant_decode._FP8_E4B15 = _EveryDevice()
