"""The gated delta rule and its convolution, in plain torch."""

import itertools

import torch

from genesis_kernels.gdn.verify import GatedNorm, Gates


def prefill(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    log_decay: torch.Tensor,
    beta: torch.Tensor,
    cu_seqlens: torch.Tensor,
    initial_state: torch.Tensor | None,
    *,
    scale: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns what `prefill.prefill` does for the same arguments, computed in float64."""
    heads_per_key_head = value.shape[1] // key.shape[1]
    out = torch.zeros_like(value, dtype=torch.float64)
    states = out.new_zeros(len(cu_seqlens) - 1, *value.shape[1:], key.shape[2])
    if initial_state is not None:
        states.copy_(initial_state)
    queries = query.double().repeat_interleave(heads_per_key_head, 1)[..., None]
    keys = key.double().repeat_interleave(heads_per_key_head, 1)[..., None]
    values = value.double()[..., None]
    betas = beta.double()[..., None, None]
    decays = log_decay.double().exp()[..., None, None]
    for state, (start, end) in zip(states, itertools.pairwise(cu_seqlens.tolist()), strict=True):
        for t in range(start, end):
            state *= decays[t]
            state += betas[t] * (values[t] - state @ keys[t]) * keys[t].mT
            out[t] = (state @ queries[t])[..., 0]
    return out * scale, states


def verify(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    gates: Gates,
    state: torch.Tensor,
    norm: GatedNorm | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns `verify.verify`'s output for one request, and its state after each token."""
    _, value_size, key_size = state.shape

    def normalised(rows: torch.Tensor) -> torch.Tensor:
        heads = rows.double().view(len(rows), -1, key_size)
        return heads * (heads.square().sum(-1, keepdim=True) + 1e-6).rsqrt()

    softplus = torch.nn.functional.softplus(gates.a.double() + gates.dt_bias)
    inputs = (
        normalised(query),
        normalised(key),
        value.view(len(value), -1, value_size),
        -gates.A_log.double().exp() * softplus,
        gates.b.double().sigmoid() * gates.beta_scale,
    )
    outputs, states = [], [state[None]]
    for start in range(len(value)):
        span = torch.tensor([start, start + 1])
        out, new_state = prefill(*inputs, span, states[-1], scale=key_size**-0.5)
        outputs.append(out[start])
        states.append(new_state)
    out = torch.stack(outputs)
    if norm:
        activation = getattr(torch.nn.functional, norm.activation)
        out = torch.nn.functional.rms_norm(out, [value_size], norm.weight.double(), norm.eps)
        out *= activation(norm.gate.double())
    return out, torch.cat(states[1:])


def convolve_drafts_(
    x: torch.Tensor,
    states: torch.Tensor,
    weight: torch.Tensor,
    state_indices: torch.Tensor,
    num_accepted: torch.Tensor,
    query_start_loc: torch.Tensor,
) -> None:
    """Does what `convolution.convolve_drafts_` does, in float64."""
    width = weight.shape[1]
    spans = itertools.pairwise(query_start_loc.tolist())
    for index, accepted, (start, end) in zip(state_indices, num_accepted, spans, strict=True):
        if index == 0 or start == end:
            continue
        history = states[index, :, accepted - 1 :][:, : width - 1]
        window = torch.cat([history, x[start:end].T], dim=1)
        states[index, :, : window.shape[1] - 1] = window[:, 1:]
        sums = (window.double().unfold(1, width, 1) * weight[:, None]).sum(2)
        x[start:end] = torch.nn.functional.silu(sums).T
