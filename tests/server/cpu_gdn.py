"""A vLLM worker that runs GDN layers in plain torch, so that a hybrid model serves on a CPU.

Name it as `worker_cls`, with prefix caching off: it keeps no state at a block's edge.
"""

import torch
from torch.nn import functional
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention
from vllm.v1.worker.cpu_worker import CPUWorker


def _convolve(layer: torch.nn.Module, inputs: torch.Tensor, slot: int, first_column: int | None):
    """Returns the convolution's outputs, its whole input window, and the slot's state.

    The state keeps a draft's inputs too, and `first_column` skips to those accepted.
    """
    states = layer.kv_cache[0]
    state = states[slot] if is_conv_state_dim_first() else states[slot].T
    weight = layer.conv1d.weight
    history_length = weight.shape[-1] - 1
    if first_column is None:
        history = inputs.new_zeros(len(state), history_length)
    else:
        history = state[:, first_column : first_column + history_length]
    window = torch.cat([history, inputs.T], dim=1)
    outputs = functional.silu(functional.conv1d(window, weight, groups=len(state))).T
    return outputs, window, state


def _delta_rule(
    layer: torch.nn.Module,
    mixed_qkv: torch.Tensor,
    b: torch.Tensor,
    a: torch.Tensor,
    state: torch.Tensor,
):
    """Yields each token's output, and the state after it."""
    query, key, value = mixed_qkv.split([layer.key_dim, layer.key_dim, layer.value_dim], dim=1)
    value = value.unflatten(1, (-1, layer.head_v_dim))
    query, key = (
        functional.normalize(part.unflatten(1, (-1, layer.head_k_dim)), dim=-1).repeat_interleave(
            layer.num_v_heads // layer.num_k_heads, dim=1
        )
        for part in (query, key)
    )
    decay = torch.exp(-layer.A_log.exp() * functional.softplus(a + layer.dt_bias))
    for token in range(len(value)):
        state = state * decay[token, :, None, None]
        error = value[token] - torch.einsum("hvk,hk->hv", state, key[token])
        state = state + torch.einsum("h,hv,hk->hvk", b[token].sigmoid(), error, key[token])
        yield torch.einsum("hvk,hk->hv", state, query[token]) / layer.head_k_dim**0.5, state


def _forward_request(
    layer: torch.nn.Module,
    mixed_qkv: torch.Tensor,
    b: torch.Tensor,
    a: torch.Tensor,
    slots: list[int],
    num_accepted: int,
):
    """Returns one request's outputs, and updates its states.

    It has a slot for each row when it verifies drafts, else one. `num_accepted` is how many rows of
    its last step count, and 0 if it has no state yet.
    """
    states = layer.kv_cache[1]
    is_verifying = len(slots) > 1
    first_column = num_accepted - 1 if num_accepted else None
    convolved, window, conv_state = _convolve(layer, mixed_qkv, slots[0], first_column)
    kept = window[:, 1:] if is_verifying else window[:, len(mixed_qkv) :]
    conv_state[:, : kept.shape[1]] = kept
    state = states[slots[num_accepted - 1]] if num_accepted else torch.zeros_like(states[0])
    outputs = []
    for row, (output, next_state) in enumerate(_delta_rule(layer, convolved, b, a, state)):
        states[slots[row if is_verifying else 0]] = next_state
        outputs.append(output)
    return torch.stack(outputs)


def _split_requests(metadata):
    """Yields each request's rows, its state slots, and its accepted rows."""
    rows = torch.arange(metadata.num_actual_tokens)
    is_mixed = metadata.num_spec_decodes and metadata.num_prefills + metadata.num_decodes
    for i in range(metadata.num_spec_decodes):
        start, end = metadata.spec_query_start_loc[i : i + 2]
        request_rows = (metadata.spec_token_indx if is_mixed else rows)[start:end]
        yield (
            request_rows,
            metadata.spec_state_indices_tensor[i].tolist(),
            int(metadata.num_accepted_tokens[i]),
        )
    for i in range(metadata.num_prefills + metadata.num_decodes):
        start, end = metadata.non_spec_query_start_loc[i : i + 2]
        request_rows = (metadata.non_spec_token_indx if is_mixed else rows)[start:end]
        has_state = metadata.has_initial_state is None or metadata.has_initial_state[i]
        yield request_rows, [int(metadata.non_spec_state_indices_tensor[i])], int(has_state)


def gdn_core(
    mixed_qkv: torch.Tensor,
    b: torch.Tensor,
    a: torch.Tensor,
    core_attn_out: torch.Tensor,
    layer_name: gdn_attention.LayerNameType,
) -> None:
    context = get_forward_context()
    if context.attn_metadata is None:
        return
    layer = context.no_compile_layers[gdn_attention._resolve_layer_name(layer_name)]
    for rows, slots, accepted in _split_requests(context.attn_metadata[layer.prefix]):
        core_attn_out[rows] = _forward_request(
            layer, mixed_qkv[rows], b[rows], a[rows], slots, accepted
        )


class Worker(CPUWorker):
    def init_device(self) -> None:
        # Before the first layer is built, which registers this function as an operator.
        gdn_attention.cpu_gdn_attention_core = gdn_core
        super().init_device()
