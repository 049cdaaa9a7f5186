"""Launches every variant of our TurboQuant kernels that a server's steps can reach."""

from collections.abc import Callable
from types import SimpleNamespace

import torch
import triton
from vllm.config import VllmConfig
from vllm.v1.attention.backend import AttentionLayer, max_decode_query_len
from vllm.v1.attention.backends import turboquant_attn as stock

from genesis_kernels.attention.geometry import FLASH_ATTENTION_MAX_HEAD_SIZE
from genesis_kernels.attention.sparsity import Sparsity
from genesis_kernels.attention.split import MAX_SPLIT_QUERY_LEN
from genesis_kernels.turboquant import prefix
from genesis_kernels.turboquant.expand import expand
from genesis_lab.patches.attention.turboquant import _backend, _parts, _tuned_attention
from genesis_lab.patches.attention.turboquant._dense_attention import DenseAttention


class ScratchLayer:
    """A layer's shapes and dtypes over one block of its own, with the real cache's strides."""

    def __init__(self, layer: AttentionLayer) -> None:
        real_cache = layer.kv_cache
        self.impl = layer.impl
        self.dtype = layer.dtype
        self.device = real_cache.device
        one_block = (1, *real_cache.shape[1:])
        self.kv_cache = real_cache.new_empty_strided(one_block, real_cache.stride()).zero_()
        # vLLM keeps the codebook on a layer. The real one takes its own later, which PN26 counts.
        self.buffers = SimpleNamespace()
        self.impl._ensure_on_device(self.buffers, self.device)

    def _zeros(self, *leading_shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        shape = (*leading_shape, self.impl.head_size)
        return torch.zeros(shape, dtype=dtype or self.dtype, device=self.device)

    def _zero_indices(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.int32, device=self.device)

    def store(self) -> None:
        """Launches the store, for one token."""
        key = self._zeros(1, self.impl.num_kv_heads)
        slot_mapping = self._zero_indices(1).long()
        self.impl.do_kv_cache_update(self.buffers, key, key, self.kv_cache, slot_mapping)

    def attend(
        self,
        max_query_len: int,
        num_reqs: int = 1,
        step_kind: str = "",
        sparsity: Sparsity | None = None,
        attend: Callable[..., torch.Tensor] | None = None,
    ) -> None:
        """Launches the decode kernel, or a part's own `attend`, for empty requests.

        The launch is the same as for real ones, and sparse values count no tile.
        """
        attend = attend or _tuned_attention.attend
        attend(
            self._zeros(1, self.impl.num_heads),
            self.kv_cache.transpose(1, 2),
            self._zero_indices(num_reqs, 1),
            self._zero_indices(num_reqs + 1),
            self._zero_indices(num_reqs),
            layout=self.impl.layout,
            centroids=self.buffers._tq_centroids,
            scale=self.impl.scale,
            max_query_len=max_query_len,
            step_kind=step_kind,
            sparsity=sparsity,
        )

    def add_prefix(self, num_windows: int) -> None:
        """Launches the kernels of `prefix.add_prefix`, in windows of one block."""
        impl = self.impl
        kv_cache = self.kv_cache.transpose(1, 2)
        block_size = kv_cache.shape[1]
        query = self._zeros(2, impl.num_heads)
        shapes = prefix.scratch_shapes(
            len(query), impl.num_heads, impl.num_kv_heads, impl.head_size, block_size
        )
        prefix.add_prefix(
            query,
            out=torch.zeros_like(query),
            lse=query.new_zeros((impl.num_heads, len(query)), dtype=torch.float32),
            kv_cache=kv_cache,
            block_ids=self._zero_indices(num_windows),
            prefix_len=num_windows * block_size,
            layout=impl.layout,
            centroids=self.buffers._tq_centroids,
            attend=DenseAttention(impl.scale, impl.fa_version).unmasked,
            scratch=[query.new_zeros(shape) for shape in shapes],
        )

    def expand(self) -> None:
        """Launches the expansion as stock's prefill does: to float16, whatever the model's type."""
        keys = self._zeros(self.impl.num_kv_heads, 1, dtype=torch.float16)
        expand(
            self.kv_cache.transpose(1, 2),
            self._zero_indices(1),
            keys,
            torch.empty_like(keys),
            layout=self.impl.layout,
            centroids=self.buffers._tq_centroids,
        )


def _distinct_layers(vllm_config: VllmConfig) -> list[AttentionLayer]:
    """Returns one TurboQuant layer of each shape, the drafter's included."""
    by_shape = {}
    for layer in vllm_config.compilation_config.static_forward_context.values():
        impl = getattr(layer, "impl", None)
        if isinstance(impl, stock.TurboQuantAttentionImpl) and layer.kv_cache.numel():
            cache_shape = impl.kv_cache_dtype, layer.kv_cache.shape[1:], layer.kv_cache.stride()
            by_shape[impl.num_heads, impl.head_size, layer.dtype, cache_shape] = layer
    return list(by_shape.values())


def _warm_up_decode(layer: ScratchLayer, vllm_config: VllmConfig) -> None:
    parts = _parts.installed
    max_query_len = 1 if parts.verify is None else max_decode_query_len(vllm_config)
    max_num_reqs = triton.next_power_of_2(vllm_config.scheduler_config.max_num_seqs)
    for query_len in range(1, max_query_len + 1):
        # Twice the requests get half the splits, so doubling passes over no tile of the merge.
        for power in range(max_num_reqs.bit_length()):
            layer.attend(
                query_len,
                num_reqs=2**power,
                step_kind=_tuned_attention.step_kind(query_len),
                sparsity=parts.sparsity(query_len),
                attend=parts.decode_part(query_len).attend,
            )


def _warm_up_prefill(layer: ScratchLayer) -> None:
    if layer.impl.head_size > FLASH_ATTENTION_MAX_HEAD_SIZE:
        for query_len in range(1, MAX_SPLIT_QUERY_LEN + 2):
            layer.attend(query_len)
        return
    if _parts.installed.prefill is not None:
        _parts.installed.prefill.warm_up(layer)
        return
    # Stock's prefill reads the cache through these two kernels of ours.
    layer.expand()
    for query_len in range(1, stock._CONTINUATION_DECODE_THRESHOLD + 1):
        layer.attend(query_len)


def warm_up(vllm_config: VllmConfig) -> None:
    """Launches the kernels for each shape of TurboQuant layer that the server has."""
    for real_layer in _distinct_layers(vllm_config):
        layer = ScratchLayer(real_layer)
        layer.store()
        # Under GL2 alone, only the store is ours.
        if isinstance(layer.impl, _backend.AttentionImpl):
            _warm_up_decode(layer, vllm_config)
            _warm_up_prefill(layer)
