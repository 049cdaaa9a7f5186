"""P38's prefill: each request attends over its new tokens, and then over its cached prefix."""

import itertools
from collections.abc import Callable

import torch
from vllm.config import VllmConfig
from vllm.v1.attention.backends import turboquant_attn as stock
from vllm.v1.attention.backends.utils import get_num_attention_heads_from_layers
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.worker import workspace

from genesis_kernels.turboquant import prefix
from genesis_lab.overlay import engagement
from genesis_lab.patches.attention.turboquant import _tuned_attention
from genesis_lab.patches.attention.turboquant._backend import AttentionImpl
from genesis_lab.patches.attention.turboquant._dense_attention import DenseAttention
from genesis_lab.patches.attention.turboquant._warm_up import ScratchLayer

# The first, a middle and the last of several windows each merge other dtypes than a lone one.
WARM_UP_WINDOW_COUNTS = (1, 3)


class WindowedPrefill:
    """A `PrefillPart` whose scratch does not grow with the context."""

    patch_id = "P38"

    def __init__(
        self, max_direct_query_len: int, window_tokens: Callable[[int, int, int], int]
    ) -> None:
        """`window_tokens` takes the KV heads, the head size and `max_model_len`."""
        self.max_direct_query_len = max_direct_query_len
        self._choose_window_tokens = window_tokens
        # By (num_kv_heads, head_size), as the metadata builders reserved them.
        self._window_tokens: dict[tuple[int, int], int] = {}

    def _get_scratch(
        self, num_tokens: int, num_heads: int, num_kv_heads: int, head_size: int, dtype: torch.dtype
    ) -> list[torch.Tensor]:
        window_tokens = self._window_tokens[num_kv_heads, head_size]
        shapes = prefix.scratch_shapes(
            num_tokens, num_heads, num_kv_heads, head_size, window_tokens
        )
        manager = workspace.current_workspace_manager()
        return list(manager.get_simultaneous(*((shape, dtype) for shape in shapes)))

    def reserve_workspace(
        self, vllm_config: VllmConfig, kv_cache_spec: AttentionSpec, layer_names: list[str]
    ) -> None:
        """Reserves the scratch in vLLM's shared workspace, before vLLM sizes the cache."""
        model_config = vllm_config.model_config
        num_kv_heads = kv_cache_spec.num_kv_heads
        head_size = kv_cache_spec.head_size
        self._window_tokens[num_kv_heads, head_size] = self._choose_window_tokens(
            num_kv_heads, head_size, model_config.max_model_len
        )
        num_heads = get_num_attention_heads_from_layers(vllm_config, layer_names)
        num_heads = num_heads or model_config.get_num_attention_heads(vllm_config.parallel_config)
        if workspace.is_workspace_manager_initialized():
            max_tokens = vllm_config.scheduler_config.max_num_batched_tokens
            self._get_scratch(max_tokens, num_heads, num_kv_heads, head_size, model_config.dtype)

    def forward(
        self,
        impl: AttentionImpl,
        *,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: stock.TurboQuantMetadata,
        out: torch.Tensor,
        centroids: torch.Tensor,
    ) -> None:
        """Writes the attention of a batch of prefills to `out`."""
        _, num_heads, head_size = query.shape
        num_kv_heads = key.shape[1]
        query_start_loc = attn_metadata.query_start_loc_cpu.tolist()
        if attn_metadata.seq_lens_cpu is None:
            seq_lens = attn_metadata.seq_lens.tolist()
        else:
            seq_lens = attn_metadata.seq_lens_cpu.tolist()
        dense = DenseAttention(impl.scale, impl.fa_version)
        lse = dense.causal(query, key, value, out, attn_metadata)

        for request, (start, end) in enumerate(itertools.pairwise(query_start_loc)):
            query_len = end - start
            if query_len <= 0 or seq_lens[request] <= query_len:
                continue
            if query_len <= self.max_direct_query_len:
                # The decode kernel reads the compressed cache directly.
                _tuned_attention.attend(
                    query[start:end],
                    kv_cache,
                    attn_metadata.block_table[request:],
                    _tuned_attention.single_request_start_loc(query_len, query.device),
                    attn_metadata.seq_lens[request : request + 1],
                    layout=impl.layout,
                    centroids=centroids,
                    scale=impl.scale,
                    max_query_len=query_len,
                    out=out[start:end],
                )
            else:
                prefix.add_prefix(
                    query[start:end],
                    out[start:end],
                    lse[:, start:end],
                    kv_cache,
                    attn_metadata.block_table[request],
                    prefix_len=seq_lens[request] - query_len,
                    layout=impl.layout,
                    centroids=centroids,
                    attend=dense.unmasked,
                    scratch=self._get_scratch(
                        query_len, num_heads, num_kv_heads, head_size, query.dtype
                    ),
                )
            engagement.count(self.patch_id)

    def warm_up(self, layer: ScratchLayer) -> None:
        """Launches the windows' kernels, and the decode kernel for each direct query length."""
        for num_windows in WARM_UP_WINDOW_COUNTS:
            layer.add_prefix(num_windows)
        for query_len in range(1, self.max_direct_query_len + 1):
            layer.attend(query_len)
