"""A worker extension with which a CPU serves Qwen's GDN layers on a GPU's path, in plain torch.

Only the kernels are replaced. The metadata, the pages and prefix caching stay vLLM's.
"""

import itertools

import torch
from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as gdn

from genesis_kernels.gdn import reference
from genesis_kernels.gdn.verify import Gates


def _spans(query_start_loc):
    return itertools.pairwise(query_start_loc.tolist())


def convolve_prompts(x, weight, _bias, *, conv_states, has_initial_state, cache_indices, **step):
    history = weight.shape[1] - 1
    out = torch.empty_like(x)
    requests = zip(cache_indices, has_initial_state, _spans(step["query_start_loc"]), strict=True)
    for page, has_state, (start, end) in requests:
        before = conv_states[page, :, :history] if has_state else x.new_zeros(len(x), history)
        window = torch.cat([before, x[:, start:end]], dim=1)
        conv_states[page, :, :history] = window[:, -history:]
        sums = (window.double().unfold(1, history + 1, 1) * weight[:, None]).sum(2)
        out[:, start:end] = torch.nn.functional.silu(sums)
    return out


def convolve_step(x, states, weight, _bias, _activation, *, conv_state_indices, **step):
    num_accepted = step.get("num_accepted_tokens", torch.ones_like(conv_state_indices))
    query_start_loc = step.get("query_start_loc", torch.arange(len(x) + 1))
    assert query_start_loc.diff().max() <= step.get("max_query_len", 1)
    reference.convolve_drafts_(x, states, weight, conv_state_indices, num_accepted, query_start_loc)
    return x


def prepare_prefill(*, conv_output, a, b, A_log, dt_bias, num_k_heads, head_k_dim, **_):
    heads = conv_output.unflatten(1, (-1, head_k_dim))
    query, key, value = heads.tensor_split([num_k_heads, 2 * num_k_heads], dim=1)
    query, key = (torch.nn.functional.normalize(rows, dim=-1) for rows in (query, key))
    log_decay = -A_log.exp() * torch.nn.functional.softplus(a + dt_bias)
    return query, key, value, log_decay, b.sigmoid()


def prefill(*, q, k, v, g, beta, initial_state, cu_seqlens, **_):
    inputs = (rows[0] for rows in (q, k, v, g, beta))
    out, states = reference.prefill(*inputs, cu_seqlens, initial_state, scale=k.shape[-1] ** -0.5)
    return out[None].to(v.dtype), states


def update(*, q, k, v, a, b, A_log, dt_bias, initial_state, ssm_state_indices, **step):
    """Keeps a state for each token of a block, as vLLM's kernel does."""
    out = torch.empty_like(v)
    for row, (start, end) in enumerate(_spans(step["cu_seqlens"])):
        pages = ssm_state_indices[row].reshape(-1)
        accepted = step["num_accepted_tokens"][row] if "num_accepted_tokens" in step else 1
        gates = Gates(a[start:end], b[start:end], A_log, dt_bias)
        inputs = (rows[0, start:end].flatten(1) for rows in (q, k, v))
        out[0, start:end], states = reference.verify(
            *inputs, gates, initial_state[pages[accepted - 1]]
        )
        initial_state[pages[: end - start]] = states.to(initial_state.dtype)
    return out, None


def gather_states(states, pages, has_state):
    return torch.where(has_state[:, None, None, None], states[pages], 0)


def scatter_states(states, new_states, pages):
    states[pages] = new_states.to(states.dtype)


gdn.QwenGatedDeltaNetAttention.forward_cpu = gdn.QwenGatedDeltaNetAttention.forward_cuda
gdn.QwenGatedDeltaNetAttention._warmup_prefill_kernels = lambda *_: None
gdn.gdn_prefill_conv_supported = lambda *_: False
gdn.causal_conv1d_fn = convolve_prompts
gdn.causal_conv1d_update = convolve_step
gdn.fused_post_conv_prep = prepare_prefill
gdn.fla_chunk_gated_delta_rule = prefill
gdn.fused_sigmoid_gating_delta_rule_update = update
gdn.gather_initial_states = gather_states
gdn.scatter_states = scatter_states


class Extension:
    pass
