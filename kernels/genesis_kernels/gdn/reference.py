"""The gated delta rule in plain torch, one token at a time."""

import itertools

import torch


def prefill(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    log_decay: torch.Tensor,
    beta: torch.Tensor,
    starts: torch.Tensor,
    initial_state: torch.Tensor | None,
    *,
    scale: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """In float64. The arguments and results are those of `prefill.prefill`."""
    group = value.shape[1] // key.shape[1]
    out = torch.zeros_like(value, dtype=torch.float64)
    states = out.new_zeros(len(starts) - 1, *value.shape[1:], key.shape[2])
    if initial_state is not None:
        states.copy_(initial_state)
    queries, keys = (x.double().repeat_interleave(group, 1)[..., None] for x in (query, key))
    values, betas = value.double()[..., None], beta.double()[..., None, None]
    decays = log_decay.double().exp()[..., None, None]
    for state, (first, end) in zip(states, itertools.pairwise(starts.tolist()), strict=True):
        for t in range(first, end):
            state *= decays[t]
            state += betas[t] * (values[t] - state @ keys[t]) * keys[t].mT
            out[t] = (state @ queries[t])[..., 0]
    return out * scale, states
