"""Lets vLLM's CUDA wheel serve on a CPU, with plain torch in place of its missing C++ kernels."""

import os
from typing import Any

START_METHOD_VARIABLE = "VLLM_WORKER_MULTIPROC_METHOD"


def install() -> None:
    """Replaces the missing kernels in this process, unless vLLM is a real CPU build."""
    from vllm.platforms import vllm_version_matches_substr

    if vllm_version_matches_substr("cpu"):
        return  # A real CPU build has its own kernels.

    # First, because it swaps helpers that vLLM's other modules import by name.
    import vllm.v1.worker.cpu.shm  # noqa: F401

    # isort: split
    import torch
    from vllm import _cpu_ops
    from vllm.config import VllmConfig
    from vllm.platforms.cpu import CpuPlatform
    from vllm.v1.attention.backends import cpu_attn
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    from genesis_lab.overlay.cpu import layers, sampling

    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **shapes: None
    cpu_attn._get_attn_isa = lambda *shapes: "torch"
    register_backend(AttentionBackendEnum.CPU_ATTN, f"{__name__}.attention.Backend")
    layers.install()
    sampling.install()

    stock_get_backend = CpuPlatform.get_attn_backend_cls

    def allow_turboquant(
        selected_backend: AttentionBackendEnum | None, attn_selector_config: Any, **kwargs: Any
    ) -> Any:
        if (attn_selector_config.kv_cache_dtype or "").startswith("turboquant_"):
            return AttentionBackendEnum.TURBOQUANT.get_path()
        return stock_get_backend(selected_backend, attn_selector_config, **kwargs)

    CpuPlatform.get_attn_backend_cls = staticmethod(allow_turboquant)

    stock_update_config = CpuPlatform.check_and_update_config

    def keep_start_method(config: VllmConfig) -> None:
        # vLLM always spawns, to preload libraries for the C++ kernels that this wheel lacks.
        start_method = os.environ.get(START_METHOD_VARIABLE, "spawn")
        stock_update_config(config)
        os.environ[START_METHOD_VARIABLE] = start_method

    CpuPlatform.check_and_update_config = staticmethod(keep_start_method)
