"""Random inputs for tests and benchmarks."""

import torch

Tokens = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]


def random_tokens(
    tokens: int,
    key_heads: int,
    value_heads: int,
    key_size: int,
    value_size: int,
    *,
    dtype: torch.dtype,
    device: str,
    likeness: float = 0.5,
) -> Tokens:
    """Query, key, value, log decay and beta.

    Heads forget at rates from almost never to within a few tokens. `likeness` is the length of a
    direction that all keys share, beside their own: alike keys make a chunk's system hard to solve.
    """

    def unit(x: torch.Tensor) -> torch.Tensor:
        return (x / x.norm(dim=-1, keepdim=True)).to(dtype)

    query, key = torch.randn(2, tokens, key_heads, key_size, device=device)
    key += likeness * torch.randn(key_heads, key_size, device=device)
    value = torch.randn(tokens, value_heads, value_size, device=device).to(dtype)
    rates = torch.logspace(-4, 0, value_heads, device=device)
    log_decay = -rates * torch.rand(tokens, value_heads, device=device)
    beta = torch.randn(tokens, value_heads, device=device).sigmoid()
    return unit(query), unit(key), value, log_decay, beta
