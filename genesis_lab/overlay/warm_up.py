"""Launching our kernels at boot, so that Triton compiles none while a request waits."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.kv_cache_interface import KVCacheConfig

INITIALIZE_CACHE = "vllm.v1.worker.worker_base:WorkerWrapperBase.initialize_from_config"

logger = logging.getLogger("vllm.genesis_lab")
_warm_ups: list[Callable[["VllmConfig"], None]] = []


def register(warm_up: Callable[["VllmConfig"], None]) -> None:
    """Calls `warm_up(vllm_config)` once in each CUDA worker, when its cache is allocated.

    vLLM's own warm-up comes next, so an extensible cache is sized with the kernels loaded.
    """
    if not _warm_ups:
        _hook_workers()
    if warm_up not in _warm_ups:
        _warm_ups.append(warm_up)


def _hook_workers() -> None:
    from vllm.platforms import current_platform
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    @around(WorkerWrapperBase, "initialize_from_config")
    def initialize_from_config(
        stock: Callable[..., None],
        wrapper: WorkerWrapperBase,
        kv_cache_configs: list["KVCacheConfig"],
    ) -> None:
        stock(wrapper, kv_cache_configs)
        if current_platform.is_cuda():
            run(wrapper.vllm_config)


def run(vllm_config: "VllmConfig") -> None:
    """Runs every registered warm-up. The receipts show nothing of it."""
    import torch

    started = time.monotonic()
    with torch.inference_mode(), engagement.uncounted(), tuned.unrecorded():
        for warm_up in _warm_ups:
            try:
                warm_up(vllm_config)
            except Exception:
                # Such as a full card. The server works without a warm-up, so it must still boot.
                logger.warning(
                    "genesis-lab: a warm-up failed, so some kernels will compile on first use.",
                    exc_info=True,
                )
    torch.cuda.empty_cache()
    logger.info("genesis-lab: warmed up its kernels in %.1f s.", time.monotonic() - started)
