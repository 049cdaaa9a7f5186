"""GL8 at a worker's boot: what keeps the drafter's depth, and so its memory, in a wider config."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.v1.worker.gpu import model_runner, warmup
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.states import RequestState
from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker

from genesis_lab.overlay.hooks import around, temporarily
from genesis_lab.patches.speculation._memory import MAX_TOKENS_ON_GPU
from genesis_lab.patches.speculation.context import _config, _proposer
from genesis_lab.patches.speculation.context._lengths import MAX_ROWS, max_requests


def _init_runner(
    stock: Callable[..., None], runner: GPUModelRunner, vllm_config: VllmConfig, *args: Any
) -> None:
    num_tokens = vllm_config.scheduler_config.max_num_seqs * vllm_config.model_config.max_model_len
    if not _config.blocks(vllm_config) or num_tokens > MAX_TOKENS_ON_GPU:
        return stock(runner, vllm_config, *args)

    # From host memory, a lookup would read them over PCIe.
    def with_tokens_on_gpu(**arguments: Any) -> RequestState:
        return RequestState(**arguments | {"use_dense_all_token_ids": True})

    with temporarily(model_runner, "RequestState", with_tokens_on_gpu):
        return stock(runner, vllm_config, *args)


def _keep_depth(owner: object, method: str, vllm_config: VllmConfig) -> None:
    @around(owner, method)
    def at_drafter_depth(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with _config.at_drafter_depth(vllm_config):
            return stock(*args, **kwargs)


def _init_speculator(stock: Callable[..., Any], vllm_config: VllmConfig, *args: Any) -> Any:
    if not _config.blocks(vllm_config):
        return stock(vllm_config, *args)
    with _config.at_drafter_depth(vllm_config):
        speculator = stock(vllm_config, *args)
    _keep_depth(speculator, "load_model", vllm_config)

    @around(speculator, "init_cudagraph_manager")
    def init_cudagraph_manager(init: Callable[..., None], mode: object) -> None:
        with _config.at_drafter_depth(vllm_config):
            init(mode)
        if decode_graphs := getattr(speculator, "decode_cudagraph_manager", None):
            _keep_depth(decode_graphs, "capture", vllm_config)

    return speculator


def _trim_grammar_masks(
    grammars: StructuredOutputsWorker, max_num_reqs: int, blocks: _config.Blocks
) -> None:
    """Sends the GPU a mask for each row of the step, and not for each of the longest block."""
    max_rows = max(MAX_ROWS, max_num_reqs * (1 + blocks.drafter_depth))
    grammars.grammar_bitmask = grammars.grammar_bitmask[:max_rows].clone()
    strides = [1 + length for length in (blocks.drafter_depth, *blocks.long_lengths)]

    @around(grammars, "apply_grammar_bitmask")
    def apply(
        stock: Callable[..., None],
        logits: torch.Tensor,
        batch: InputBatch,
        req_ids: list[str],
        masks: np.ndarray,
    ) -> None:
        if not req_ids:
            return
        most_rows = np.diff(batch.cu_num_logits_np).max()
        grammars.mask_stride = next(stride for stride in strides if stride >= most_rows)
        by_request = masks.reshape(len(req_ids), -1, masks.shape[1])[:, : grammars.mask_stride]
        stock(logits, batch, req_ids, by_request.reshape(-1, masks.shape[1]))


def _load_model(
    stock: Callable[..., None], runner: GPUModelRunner, *args: Any, **kwargs: Any
) -> None:
    stock(runner, *args, **kwargs)
    if blocks := _config.blocks(runner.vllm_config):
        _proposer.Proposer(runner, blocks.drafter_depth)
        _trim_grammar_masks(runner.structured_outputs_worker, runner.max_num_reqs, blocks)


def _warm_up(stock: Callable[..., None], runner: GPUModelRunner, *args: Any, **kwargs: Any) -> None:
    """Warms up a full batch of short blocks, and then as many long ones as a step can hold."""
    if not (blocks := _config.blocks(runner.vllm_config)):
        return stock(runner, *args, **kwargs)
    short_rows = temporarily(runner, "decode_query_len", 1 + blocks.drafter_depth)
    with _config.at_drafter_depth(runner.vllm_config), short_rows:
        stock(runner, *args, **kwargs)
    num_reqs = min(runner.max_num_reqs, max_requests(blocks.long_lengths[-1]))
    with temporarily(runner.scheduler_config, "max_num_seqs", num_reqs):
        return stock(runner, *args, **kwargs)


def install() -> None:
    around(GPUModelRunner, "__init__")(_init_runner)
    around(model_runner, "init_speculator")(_init_speculator)
    around(GPUModelRunner, "load_model")(_load_model)
    around(warmup, "_warmup_kernels")(_warm_up)
    _proposer.send_matches_with_outputs()
