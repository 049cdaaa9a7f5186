"""GL13 in a worker: pages with notes, our kernel for verifying, and a commit after sampling.

Between steps a page's state is that of the accepted tokens. The convolution's state stays stock's.
"""

from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.layers.mamba import abstract
from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as gdn
from vllm.model_executor.layers.mamba.mamba_utils import (
    MambaStateDtypeCalculator,
    MambaStateShapeCalculator,
)
from vllm.v1.attention.backends import gdn_attn
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.worker import mamba_utils
from vllm.v1.worker.gpu.block_table import BlockTables
from vllm.v1.worker.gpu.model_states.mamba_hybrid import MambaHybridModelState

from genesis_kernels.gdn.commit import Boundaries, Committer
from genesis_kernels.gdn.pages import Pages, note_dtypes, note_shapes
from genesis_kernels.gdn.verify import GatedNorm, Gates, verify
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around, around_launch

# The convolution is compiled for blocks of this many tokens, and for the longest.
SHORT_BLOCK_TOKENS = 4
# vLLM's kernels get a layer's weights, and not the layer. So this is by the id of its `A_log`.
_pages: dict[int, Pages] = {}


def attach(activations: torch.dtype) -> None:
    """Hooks this process once, before it sizes its cache."""
    if not hasattr(abstract.get_mamba_num_speculative_blocks, "__wrapped__"):
        _reshape_pages(activations)
        _verify_in_our_kernel()
        _commit_after_sampling()


def _reshape_pages(activations: torch.dtype) -> None:
    for module in (abstract, gdn_attn):
        around(module, "get_mamba_num_speculative_blocks")(lambda stock, vllm_config: 0)

    @around(MambaStateShapeCalculator, "gated_delta_net_state_shape")
    def state_shape(
        stock: Callable[..., tuple[tuple[int, ...], ...]],
        tp_size: int,
        num_k_heads: int,
        num_v_heads: int,
        head_k_dim: int,
        head_v_dim: int,
        conv_kernel_size: int,
        num_spec: int,
        _replayssm_buffer_len: None = None,
    ) -> tuple[tuple[int, ...], ...]:
        convolution, state = stock(
            tp_size, num_k_heads, num_v_heads, head_k_dim, head_v_dim, conv_kernel_size, num_spec
        )
        return convolution, state, *note_shapes(num_k_heads // tp_size, state, 1 + num_spec)

    @around(MambaStateDtypeCalculator, "gated_delta_net_state_dtype")
    def state_dtype(stock: Callable[..., Any], *args: Any) -> tuple[torch.dtype, ...]:
        return *stock(*args), *note_dtypes(activations)

    def index_each_token(
        stock: Callable[..., gdn_attn.GDNAttentionMetadata],
        builder: gdn_attn.GDNAttentionMetadataBuilder,
        *args: Any,
        **kwargs: Any,
    ) -> gdn_attn.GDNAttentionMetadata:
        metadata = stock(builder, *args, **kwargs)
        if (indices := metadata.spec_state_indices_tensor) is not None:
            # The convolution takes this width for the longest block of the step.
            width = 1 + builder.num_spec
            if (metadata.uniform_spec_sequence_length or width) <= SHORT_BLOCK_TOKENS:
                width = min(width, SHORT_BLOCK_TOKENS)
            metadata.spec_state_indices_tensor = indices[:, :1].expand(-1, width)
        return metadata

    for method in ("build", "update_block_table"):
        around(gdn_attn.GDNAttentionMetadataBuilder, method)(index_each_token)


def _verify_and_normalise(
    *,
    mixed_qkv: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    A_log: torch.Tensor,
    dt_bias: torch.Tensor,
    state_indices: torch.Tensor,
    cu_seqlens: torch.Tensor,
    output_gate: torch.Tensor,
    norm_weight: torch.Tensor,
    out: torch.Tensor,
    norm_eps: float,
    output_gate_activation: str,
    **_unused: Any,
) -> None:
    """Stands in for vLLM's fused CUDA kernel."""
    pages = _pages[id(A_log)]
    key_width = pages.keys.shape[1] * pages.keys.shape[3]
    query, key, value = mixed_qkv.tensor_split([key_width, 2 * key_width], dim=1)
    gates = Gates(a, b, A_log, dt_bias)
    norm = GatedNorm(output_gate, norm_weight, norm_eps, output_gate_activation)
    verify(query, key, value, gates, pages, state_indices[:, 0], cu_seqlens, out, norm)


def _verify_in_our_kernel() -> None:
    around(gdn, "fused_mtp_decode_impl")(lambda stock: _verify_and_normalise)

    @around(gdn, "fused_sigmoid_gating_delta_rule_update")
    def update(stock: Callable[..., Any], **step: Any) -> tuple[torch.Tensor, None]:
        if step.get("num_accepted_tokens") is None:
            return stock(**step)  # type: ignore[no-any-return]
        query, key, value = (step[name][0].flatten(1) for name in "qkv")
        gates = Gates(step["a"], step["b"], step["A_log"], step["dt_bias"], step["beta_scale"])
        query_start_loc = step["cu_seqlens"]
        page_indices = step["ssm_state_indices"][: len(query_start_loc) - 1, 0]
        out = value.new_empty(step["v"].shape)
        pages = _pages[id(gates.A_log)]
        verify(query, key, value, gates, pages, page_indices, query_start_loc, out)
        return out, None


class _Commits:
    """Adds each step's accepted tokens to the states of one cache."""

    def __init__(
        self, state: MambaHybridModelState, cache: KVCacheConfig, block_tables: BlockTables
    ) -> None:
        named_layers = state.vllm_config.compilation_config.static_forward_context
        layers = []
        for group, block_table in zip(
            cache.kv_cache_groups, block_tables.block_tables, strict=True
        ):
            for name in group.layer_names:
                if isinstance(layer := named_layers[name], gdn.QwenGatedDeltaNetAttention):
                    pages = _pages[id(layer.A_log)] = Pages(*layer.kv_cache[1:])
                    layers.append((pages, block_table.gpu))
                    self.layer_name = name
        self.commit = Committer(layers)
        # Which rows of the current step were verified, and not prefilled.
        self.was_verified: torch.Tensor | None = None


def _commit_after_sampling() -> None:
    @around(MambaHybridModelState, "initialize_kv_cache")
    def initialize_kv_cache(
        stock: Callable[..., None],
        state: MambaHybridModelState,
        cache: KVCacheConfig,
        block_tables: BlockTables,
    ) -> None:
        stock(state, cache, block_tables)
        state.genesis_commits = _Commits(state, cache, block_tables)

    @around(MambaHybridModelState, "prepare_attn")
    def prepare_attn(
        stock: Callable[..., dict[str, Any]],
        state: MambaHybridModelState,
        *args: Any,
        **kwargs: Any,
    ) -> dict[str, Any]:
        by_layer = stock(state, *args, **kwargs)
        commits = state.genesis_commits
        # A drafter asks for the metadata of its own layers alone.
        if metadata := by_layer.get(commits.layer_name):
            commits.was_verified = metadata.spec_sequence_masks
        return by_layer

    @around(MambaHybridModelState, "postprocess_state")
    def postprocess_state(
        stock: Callable[..., None],
        state: MambaHybridModelState,
        idx_mapping: torch.Tensor,
        num_sampled: torch.Tensor,
        num_computed_tokens: torch.Tensor,
    ) -> None:
        commits = state.genesis_commits
        if commits.was_verified is not None:
            boundaries = None
            if state.prefix_caching:
                block_size = state._mamba_ctx.block_size
                boundaries = Boundaries(block_size, state._mamba_state_idx_gpu, num_computed_tokens)
            commits.commit(idx_mapping, commits.was_verified, num_sampled, boundaries)
            engagement.count("GL13")
        stock(state, idx_mapping, num_sampled, num_computed_tokens)

    # Stock would look for the accepted state in a draft's page, and the commit has saved it.
    @around_launch(mamba_utils, "precopy_mamba_align_fused_kernel")
    def move_running_state(launch: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        launch(*args, **kwargs | {"ZERO_TEMPORAL_TOKEN_BIAS": True})

    @around_launch(mamba_utils, "postprocess_mamba_fused_kernel")
    def save_full_block(launch: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        launch(*args, **kwargs | {"SKIP_TEMPORAL_STATE_COPY": True})
