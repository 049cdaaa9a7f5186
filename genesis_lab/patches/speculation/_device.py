"""Where GL8's and GL13's kernels run."""

import os

from genesis_lab.catalogue.plan import resolve


def why_not_on_this_device() -> str | None:
    """Returns why not, or None. Tests run both in Triton's interpreter by listing one by its id."""
    from vllm.platforms import current_platform, vllm_version_matches_substr

    if current_platform.is_cuda():
        return None
    is_interpreted = current_platform.is_cpu() and not vllm_version_matches_substr("cpu")
    if is_interpreted and {"GL8", "GL13"} & set(resolve(os.environ).named):
        return None
    return "it needs an NVIDIA GPU"
