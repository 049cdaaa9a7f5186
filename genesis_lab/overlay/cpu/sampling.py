"""Torch for the sampler's vocabulary-wide kernels, which take seconds in Triton's interpreter."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from genesis_lab.overlay.hooks import around_launch


def gumbel_sample(
    logits: torch.Tensor,
    request_indices: torch.Tensor,
    temperatures: torch.Tensor,
    seeds: torch.Tensor,
    positions: torch.Tensor,
    apply_temperature: bool,
    **_: Any,
) -> torch.Tensor:
    """Returns one sampled token per row.

    The noise depends on a request's seed and position alone, so a seed repeats its text.
    """
    scores = logits.to(torch.float32, copy=True)
    for row, request in enumerate(request_indices.tolist()):
        if temperature := float(temperatures[request]):
            seed = hash((int(seeds[request]), int(positions[row])))
            noise = torch.empty_like(scores[row])
            noise.exponential_(generator=torch.Generator().manual_seed(seed))
            scores[row] = scores[row] / (temperature if apply_temperature else 1) - noise.log()
    return scores.argmax(-1)


def token_logprobs(logits: torch.Tensor, token_ids: torch.Tensor) -> torch.Tensor:
    return logits.float().log_softmax(-1).gather(-1, token_ids.long())


def token_ranks(
    _launch: Callable[..., None],
    ranks: torch.Tensor,
    logits: torch.Tensor,
    _stride: int,
    token_ids: torch.Tensor,
    _vocab_size: int,
    **_: Any,
) -> None:
    """Writes into `ranks` how many logits of each row are at least that of its token."""
    token_logits = logits.gather(-1, token_ids.long().view(-1, 1))
    ranks.copy_((logits >= token_logits).sum(-1))


def install() -> None:
    """Puts these functions in the place of the sampler's kernels."""
    from vllm.triton_utils import tl
    from vllm.v1.sample.ops import topk_topp_sampler
    from vllm.v1.worker.gpu.sample import logprob, sampler
    from vllm.v1.worker.gpu.spec_decode import rejection_sampler_utils

    sampler.gumbel_sample = gumbel_sample
    logprob.compute_token_logprobs = token_logprobs
    around_launch(logprob, "_ranks_kernel")(token_ranks)
    # This module's token_logits switch between its Triton and its torch top-k and top-p.
    topk_topp_sampler.HAS_TRITON = False
    # Rejecting a sampled draft calls libdevice, which the interpreter lacks.
    rejection_sampler_utils.tldevice = SimpleNamespace(log1p=lambda x: tl.log(1 + x))
