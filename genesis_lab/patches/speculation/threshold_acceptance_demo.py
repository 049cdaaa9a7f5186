"""Shows the distribution that vLLM's rejection sampler draws from, which P82 changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def verify_drafts(
    logits: torch.Tensor, drafts: torch.Tensor, temperature: float, seed: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Runs vLLM's rejection sampler, and returns each request's tokens and their number.

    logits: [requests, drafts + 1, vocabulary]
    drafts: [requests, drafts]
    """
    import torch
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample

    num_requests, logits_per_request, _ = logits.shape
    with torch.device(logits.device):
        request_ids = torch.arange(num_requests).int()
        positions = torch.arange(logits_per_request).int().repeat(num_requests)
        sampled, num_sampled = rejection_sample(
            target_logits=logits.flatten(0, 1),
            draft_logits_cache=None,
            draft_sampled=torch.nn.functional.pad(drafts, (1, 0)).flatten(),
            cu_num_logits=torch.arange(num_requests + 1).int() * logits_per_request,
            pos=positions.long(),
            idx_mapping=request_ids,
            expanded_idx_mapping=request_ids.repeat_interleave(logits_per_request),
            expanded_local_pos=positions,
            temperature=torch.full((num_requests,), temperature),
            seed=request_ids.long() + seed,
            num_speculative_steps=logits_per_request - 1,
        )
    return sampled, num_sampled


def first_token_frequencies(probs: Sequence[float], draft: int, trials: int) -> list[float]:
    """Returns how often each token is sampled, given the model's `probs` and a drafted token."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    logits = torch.tensor(probs, device=device).log().repeat(trials, 2, 1)
    drafts = torch.full((trials, 1), draft, device=device)
    sampled, _ = verify_drafts(logits, drafts, temperature=1.0)
    return [float(count) / trials for count in sampled[:, 0].bincount(minlength=len(probs))]


def show_sampling() -> str:
    probs = [0.5, 0.4, 0.1]
    trials = 60
    lines = []
    for draft in (1, 2):
        frequencies = first_token_frequencies(probs, draft, trials)
        lines.append(
            f"The model gives {probs}. With token {draft} drafted, {trials} samples give "
            f"{[round(frequency, 2) for frequency in frequencies]}"
        )
    return "\n".join(lines)
