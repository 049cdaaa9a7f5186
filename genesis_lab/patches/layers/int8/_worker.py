"""Brings GL7 into a worker: finds it room, calibrates it, and warms it up.

vLLM profiles on Marlin. GL7 then takes its memory from what is left, or steps aside.
"""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from vllm import envs
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu.model_runner import GPUModelRunner

from genesis_kernels.int8 import ops, sizes
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import applicability, engagement, loading, tuned
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.layers import _memory, _reserves
from genesis_lab.patches.layers.int8 import _calibration, _settings, _shortcuts
from genesis_lab.patches.layers.int8._layers import Layer
from genesis_lab.patches.layers.int8._products import Product, Products

logger = logging.getLogger("vllm.genesis_lab")
NO_ROOM = f"{_reserves.NO_ROOM} of its scratch; list the patch by its id to insist"


def why_unsuitable(vllm_config: VllmConfig) -> str | None:
    """Returns why GL7 cannot run in this server. Every rank gives the same answer."""
    reasons = {
        "its kernels need an NVIDIA GPU from Ampere on": not (
            current_platform.is_cuda() and current_platform.has_device_capability(80)
        ),
        "the served model is not quantised": vllm_config.model_config.quantization is None,
        "batch invariance is on": envs.VLLM_BATCH_INVARIANT,
        "sleep mode or weight transfer is on": loading.weights_may_change(vllm_config),
        "the load balancer moves experts": vllm_config.parallel_config.enable_eplb,
        "offloaded layers share a buffer": vllm_config.offload_config.prefetch.offload_group_size,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class Int8Prefill:
    """The state of GL7 in one worker."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.products = Products()
        self._min_rows = settings[_settings.MIN_ROWS_VARIABLE]
        self._skipped_names = settings[_settings.SKIP_VARIABLE]
        self._has_room = True

    def size_cache(self, stock: Callable[..., int], worker: gpu_worker.Worker) -> int:
        """Returns the bytes for the KV cache, less those that GL7 will take."""
        if why_unsuitable(worker.vllm_config):
            return stock(worker)
        kept_bytes: dict[int, int] = {}
        scratch_bytes = [0]

        def count_bytes(product: Product) -> None:
            if product.obstacle is None:
                weight = product.weight
                matrix = weight.num_experts * weight.num_outputs, weight.num_inputs
                kept_bytes[weight.codes.data_ptr()] = sizes.kept_bytes(*matrix)
                scratch_bytes.append(sizes.scratch_bytes(*matrix, len(product.x)))

        torch.cuda.reset_peak_memory_stats(worker.device)
        with self.products.observed_by(count_bytes):
            cache_bytes = stock(worker)
        needed_bytes = sum(kept_bytes.values()) + max(scratch_bytes)
        has_room = not needed_bytes or _memory.spare_bytes(worker, cache_bytes) >= needed_bytes
        self._has_room = _memory.on_every_rank(has_room or "GL7" in resolve(os.environ).named)
        if not self._has_room:
            applicability.record_step_aside("GL7", NO_ROOM)
        is_fixed = worker.cache_config.kv_cache_memory_bytes
        return cache_bytes - needed_bytes if self._has_room and not is_fixed else cache_bytes

    def calibrate(self, worker: gpu_worker.Worker) -> None:
        if why_unsuitable(worker.vllm_config):
            return
        started = time.monotonic()
        channels = _calibration.ChannelSizes()
        # Even without room, since another pipeline stage may have some.
        with engagement.uncounted(), tuned.unrecorded(), self.products.observed_by(channels):
            _calibration.run_text(worker)
        if not self._has_room:
            return
        models = (worker.get_model(), worker.get_draft_model())
        loaded = LoadedModel(
            tuple(model for model in models if model is not None), worker.vllm_config
        )
        with torch.inference_mode():
            left_out = self.prepare(loaded, channels)
        if not channels.products:
            applicability.record_step_aside("GL7", "no layer ran on Marlin as it calibrated")
            return
        for reason, count in left_out.items():
            logger.info("genesis-lab: GL7 leaves %d layers on Marlin: %s.", count, reason)
        logger.info(
            "genesis-lab: GL7 calibrated and warmed up %d layers in %.1f s.",
            len(self.products.layers),
            time.monotonic() - started,
        )

    def _why_left_out(self, name: str | None, product: Product) -> str | None:
        if name is None:
            return "they are no parameters of the model"
        if _settings.is_named(name, "lm_head"):
            return "they are output heads"
        if any(_settings.is_named(name, skipped) for skipped in self._skipped_names):
            return f"{_settings.SKIP_VARIABLE} names them"
        return product.obstacle

    def prepare(self, loaded: LoadedModel, channels: _calibration.ChannelSizes) -> Counter[str]:
        """Prepares the layers that ran, and returns how many it left out for each reason."""
        names = {
            weight.data_ptr(): name
            for model in loaded.models
            for name, weight in model.named_parameters()
        }
        for skipped in self._skipped_names:
            if not any(_settings.is_named(name, skipped) for name in names.values()):
                variable = _settings.SKIP_VARIABLE
                logger.warning("genesis-lab: %s: this worker has no layer %s.", variable, skipped)
        left_out: Counter[str] = Counter()
        for address, product in channels.products.items():
            if reason := self._why_left_out(names.get(address), product):
                left_out[reason] += 1
                continue
            int8 = ops.Int8Layer(product.weight, channels.sizes(address))
            self.products.add(Layer(int8, product.sizes, product.bias, self._min_rows))
        _shortcuts.add(self.products, loaded)
        for layer in self.products.layers.values():
            layer.warm_up()
        return left_out


state: Int8Prefill | None = None


def enable(settings: Mapping[str, Any]) -> None:
    """Hooks this worker, once. It comes after the cheap heads, which so have the first claim."""
    global state
    if state is not None or not current_platform.is_cuda():
        return
    state = prefill = Int8Prefill(settings)
    prefill.products.hook_marlin()
    around(gpu_worker.Worker, "determine_available_memory")(prefill.size_cache)

    # The cache exists by then. vLLM's full warm-up steps come next, and see GL7's peak.
    @around(gpu_worker, "kernel_warmup")
    def kernel_warmup(stock: Callable[..., None], worker: gpu_worker.Worker) -> None:
        stock(worker)
        prefill.calibrate(worker)

    @around(GPUModelRunner, "on_target_weights_replaced")
    def on_target_weights_replaced(stock: Callable[..., None], runner: GPUModelRunner) -> None:
        stock(runner)
        prefill.products.give_back()
        applicability.record_step_aside("GL7", "the weights have changed since it calibrated")
