"""The functions of `tournament` in plain torch."""

import torch


def best_tokens(logits: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    values, ids = logits.sort(descending=True, stable=True)
    return values[:, :k], ids[:, :k]


def cut_(logits: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor, max_k: int) -> None:
    for row, k, p in zip(logits, top_k.tolist(), top_p.tolist(), strict=True):
        if k > max_k:
            continue
        values, ids = row.sort(descending=True, stable=True)
        probabilities = values[:k].double().softmax(0)
        before = probabilities.cumsum(0) - probabilities
        num_kept = int((before < p).sum()) if p < 1 else k
        row[ids[num_kept:]] = -torch.inf
