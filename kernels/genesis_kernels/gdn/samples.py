"""Random inputs for tests and benchmarks."""

from typing import NamedTuple

import torch


class TokenInputs(NamedTuple):
    """The per-token arguments of `prefill`, in its order."""

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    log_decay: torch.Tensor
    beta: torch.Tensor


def random_tokens(
    num_tokens: int,
    key_heads: int,
    value_heads: int,
    key_size: int,
    value_size: int,
    *,
    dtype: torch.dtype,
    device: str,
    key_similarity: float = 0.5,
) -> TokenInputs:
    """Returns random inputs whose heads forget at rates from almost never to within a few tokens.

    `key_similarity` is the length of a direction that all keys share, relative to their own.
    Similar keys make a chunk's triangular system hard to solve.
    """

    def l2_normalise(vectors: torch.Tensor) -> torch.Tensor:
        return (vectors / vectors.norm(dim=-1, keepdim=True)).to(dtype)

    query, key = torch.randn(2, num_tokens, key_heads, key_size, device=device)
    key += key_similarity * torch.randn(key_heads, key_size, device=device)
    value = torch.randn(num_tokens, value_heads, value_size, device=device).to(dtype)
    decay_rates = torch.logspace(-4, 0, value_heads, device=device)
    log_decay = -decay_rates * torch.rand(num_tokens, value_heads, device=device)
    beta = torch.randn(num_tokens, value_heads, device=device).sigmoid()
    return TokenInputs(l2_normalise(query), l2_normalise(key), value, log_decay, beta)
