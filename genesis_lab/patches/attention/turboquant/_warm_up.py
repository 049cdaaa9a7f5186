"""Launches every variant of our TurboQuant kernels that a server's steps can reach."""

from types import SimpleNamespace
from typing import Any

import torch
import triton
from vllm.v1.attention.backend import max_decode_query_len
from vllm.v1.attention.backends import turboquant_attn as stock

from genesis_kernels.turboquant import prefix
from genesis_kernels.turboquant.expand import expand
from genesis_lab.patches.attention.turboquant import _backend as backend
from genesis_lab.patches.attention.turboquant import _continued_prefill, sparse_values
from genesis_lab.patches.attention.turboquant import prefill as turboquant_prefill

# The first, a middle and the last of several windows each merge other types than a lone one.
WINDOW_COUNTS = (1, 3)


class ScratchLayer:
    """A layer's shapes and types over one page of its own, with the real cache's strides."""

    def __init__(self, layer: Any) -> None:
        real = layer.kv_cache
        self.impl, self.dtype, self.device = layer.impl, layer.dtype, real.device
        self.kv_cache = real.new_empty_strided((1, *real.shape[1:]), real.stride()).zero_()
        # vLLM keeps the codebook on a layer. The real one takes its own later, which PN26 counts.
        self.buffers = SimpleNamespace()
        self.impl._ensure_on_device(self.buffers, self.device)

    def _rows(self, rows: int, heads: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        shape = rows, heads, self.impl.head_size
        return torch.zeros(shape, dtype=dtype or self.dtype, device=self.device)

    def _indices(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.int32, device=self.device)

    def store(self) -> None:
        key = self._rows(1, self.impl.num_kv_heads)
        slots = self._indices(1).long()
        self.impl.do_kv_cache_update(self.buffers, key, key, self.kv_cache, slots)

    def attend(self, rows: int, requests: int, step: str = "", sparsity: Any = None) -> None:
        """The requests are empty: the launch is the same, and sparse values count no tile."""
        backend.tuned_attend(
            self._rows(1, self.impl.num_heads),
            self.kv_cache.transpose(1, 2),
            self._indices(requests, 1),
            self._indices(requests + 1),
            self._indices(requests),
            layout=self.impl.layout,
            step=step,
            centroids=self.buffers._tq_centroids,
            scale=self.impl.scale,
            max_query_length=rows,
            sparsity=sparsity,
        )

    def add_prefix(self, windows: int) -> None:
        """P38's continued prefill, in windows of one page."""
        impl, cache = self.impl, self.kv_cache.transpose(1, 2)
        page_size, query = cache.shape[1], self._rows(2, impl.num_heads)
        shapes = prefix.scratch_shapes(
            len(query), impl.num_heads, impl.num_kv_heads, impl.head_size, page_size
        )
        known = {"layout": impl.layout, "centroids": self.buffers._tq_centroids}
        prefill = _continued_prefill.Prefill(
            impl.scale, impl.fa_version, known, backend.tuned_attend
        )
        prefix.add_prefix(
            query,
            out=torch.zeros_like(query),
            log_weight=query.new_zeros((impl.num_heads, len(query)), dtype=torch.float32),
            cache=cache,
            pages=self._indices(windows),
            cached=windows * page_size,
            attend=prefill.window,
            scratch=[query.new_zeros(shape) for shape in shapes],
            **known,
        )

    def expand(self) -> None:
        """Stock's continued prefill, which unpacks into float16 whatever the model's type."""
        keys = self._rows(self.impl.num_kv_heads, 1, torch.float16)
        expand(
            self.kv_cache.transpose(1, 2),
            self._indices(1),
            keys,
            torch.empty_like(keys),
            layout=self.impl.layout,
            centroids=self.buffers._tq_centroids,
        )


def _distinct_layers(vllm_config: Any) -> list[Any]:
    """One TurboQuant layer of each shape, the drafter's included."""
    by_shape = {}
    for layer in vllm_config.compilation_config.static_forward_context.values():
        impl = getattr(layer, "impl", None)
        if isinstance(impl, stock.TurboQuantAttentionImpl) and layer.kv_cache.numel():
            cache = impl.kv_cache_dtype, layer.kv_cache.shape[1:], layer.kv_cache.stride()
            by_shape[impl.num_heads, impl.head_size, layer.dtype, cache] = layer
    return list(by_shape.values())


def _warm_up_decode(layer: ScratchLayer, vllm_config: Any) -> None:
    most_rows = max_decode_query_len(vllm_config) if backend.is_enabled("P67") else 1
    most_requests = triton.next_power_of_2(vllm_config.scheduler_config.max_num_seqs)
    for rows in range(1, most_rows + 1):
        # Twice the requests get half the splits, so doubling passes over no tile of the merge.
        for power in range(most_requests.bit_length()):
            layer.attend(rows, 2**power, backend.step_kind(rows), sparse_values.sparsity(rows))


def _warm_up_continued_prefill(layer: ScratchLayer) -> None:
    if backend.is_enabled("P38"):
        direct_rows = turboquant_prefill.settings[turboquant_prefill.DIRECT_ROWS.variable]
        for windows in WINDOW_COUNTS:
            layer.add_prefix(windows)
    else:
        direct_rows = stock._CONTINUATION_DECODE_THRESHOLD
        layer.expand()
    for rows in range(1, direct_rows + 1):
        layer.attend(rows, requests=1)


def warm_up(vllm_config: Any) -> None:
    for real in _distinct_layers(vllm_config):
        layer = ScratchLayer(real)
        layer.store()
        # Under GL2 alone, only the store is ours.
        if isinstance(layer.impl, backend.Attention):
            _warm_up_decode(layer, vllm_config)
            _warm_up_continued_prefill(layer)
