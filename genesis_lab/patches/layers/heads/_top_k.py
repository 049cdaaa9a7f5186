"""Sends the sampler's top-k and top-p, and a drafter's top-k, to the tournament."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.model_executor.layers import logits_processor
from vllm.platforms import current_platform
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.sample.states import SamplingStates
from vllm.v1.worker.gpu_worker import Worker

from genesis_kernels.top_k import tournament
from genesis_lab.overlay import engagement, warm_up
from genesis_lab.overlay.hooks import around

# DFlash2 picks 16. For many more, or among the few that the ranks gather, a radix search is faster.
MAX_CANDIDATES = 16
MIN_TOKENS = 4096


def _small_top_k(states: SamplingStates, requests: np.ndarray) -> int | None:
    """Returns the step's largest top-k, if it is small and every request that is cut has one."""
    top_ks = states.top_k.np[requests]
    # Without top-k, vLLM stores the size of the vocabulary.
    has_top_k = top_ks < states.vocab_size
    if not has_top_k.any():
        return None
    max_k = int(top_ks[has_top_k | (states.top_p.np[requests] < 1)].max())
    return max_k if max_k <= tournament.MAX_K else None


def hook_sampler() -> None:
    # Only a step that verifies drafts comes here.
    @around(SamplingStates, "apply_top_k_top_p")
    def apply_top_k_top_p(
        stock: Callable[..., torch.Tensor],
        states: SamplingStates,
        logits: torch.Tensor,
        expanded_idx_mapping: torch.Tensor,
        idx_mapping_np: np.ndarray,
    ) -> torch.Tensor:
        max_k = _small_top_k(states, idx_mapping_np)
        if not (max_k and len(logits)):
            return stock(states, logits, expanded_idx_mapping, idx_mapping_np)
        top_k, top_p, _ = states.get_top_k_top_p(
            expanded_idx_mapping, idx_mapping_np, logits.shape[-1]
        )
        tournament.cut_(logits, top_k, top_p, max_k)
        engagement.count("GL11")
        return logits

    @around(Sampler, "_sample_random")
    def sample_random(
        stock: Callable[..., tuple[torch.Tensor, torch.Tensor]],
        sampler: Sampler,
        processed_logits: torch.Tensor,
        expanded_idx_mapping: torch.Tensor,
        idx_mapping_np: np.ndarray,
        pos: torch.Tensor,
        top_k: torch.Tensor | None,
        top_p: torch.Tensor | None,
        has_topp_only_rows: bool,
        use_fused_sampler: bool,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        # FlashInfer's sampler needs no cut.
        needs_cut = top_k is not None and not use_fused_sampler and len(processed_logits)
        if needs_cut and (max_k := _small_top_k(sampler.sampling_states, idx_mapping_np)):
            tournament.cut_(processed_logits, top_k, top_p, max_k)
            engagement.count("GL11")
            top_k = top_p = None
        return stock(
            sampler,
            processed_logits,
            expanded_idx_mapping,
            idx_mapping_np,
            pos,
            top_k,
            top_p,
            has_topp_only_rows,
            use_fused_sampler,
        )


def hook_candidates() -> None:
    @around(logits_processor, "_topk")
    def topk(
        stock: Callable[..., tuple[torch.Tensor, torch.Tensor]], scores: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        suits = k <= MAX_CANDIDATES and scores.dim() == 2 and scores.shape[1] >= MIN_TOKENS
        if not (suits and len(scores)) or torch.compiler.is_compiling():
            return stock(scores, k)
        engagement.count("GL11")
        return tournament.best_tokens(scores, k)


def _compile_cut(vllm_config: VllmConfig) -> None:
    device = vllm_config.device_config.device
    num_tokens = vllm_config.model_config.get_vocab_size()
    logits = torch.zeros(1, num_tokens, dtype=torch.float32, device=device)
    top_k = torch.ones(1, dtype=torch.int32, device=device)
    for top_p in (None, top_k.float()):
        tournament.cut_(logits, top_k, top_p, max_k=1)


def install() -> None:
    if not current_platform.is_cuda():
        return
    hook_candidates()
    warm_up.register(_compile_cut)

    # Not before, or stock's kernel would first allocate its scratch once the cache has the memory.
    @around(Worker, "compile_or_warm_up_model")
    def compile_or_warm_up_model(stock: Callable[..., Any], worker: Worker) -> Any:
        times = stock(worker)
        hook_sampler()
        return times
