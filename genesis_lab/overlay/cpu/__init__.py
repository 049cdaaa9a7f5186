"""Lets vLLM's CUDA wheel serve on a CPU, with plain torch in place of its missing C++ kernels."""

import os
from typing import Any

START_METHOD = "VLLM_WORKER_MULTIPROC_METHOD"


def install() -> None:
    from vllm.platforms import vllm_version_matches_substr

    if vllm_version_matches_substr("cpu"):
        return  # A real CPU build has its own kernels.

    # First, because it swaps helpers that vLLM's other modules import by name.
    import vllm.v1.worker.cpu.shm  # noqa: F401

    # isort: split
    import torch
    from vllm import _cpu_ops
    from vllm.platforms.cpu import CpuPlatform
    from vllm.v1.attention.backends import cpu_attn
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    from genesis_lab.overlay.cpu import sampling

    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **shapes: None
    cpu_attn._get_attn_isa = lambda *shapes: "torch"
    register_backend(AttentionBackendEnum.CPU_ATTN, f"{__name__}.attention.Backend")
    sampling.install()

    choose_backend = CpuPlatform.get_attn_backend_cls

    def allow_turboquant(selected: Any, attn_selector_config: Any, **kwargs: Any) -> Any:
        if (attn_selector_config.kv_cache_dtype or "").startswith("turboquant_"):
            return AttentionBackendEnum.TURBOQUANT.get_path()
        return choose_backend(selected, attn_selector_config, **kwargs)

    CpuPlatform.get_attn_backend_cls = staticmethod(allow_turboquant)

    configure = CpuPlatform.check_and_update_config

    def keep_the_start_method(config: Any) -> None:
        # vLLM always spawns, to preload libraries for the C++ kernels that this wheel lacks.
        asked = os.environ.get(START_METHOD, "spawn")
        configure(config)
        os.environ[START_METHOD] = asked

    CpuPlatform.check_and_update_config = staticmethod(keep_the_start_method)
