"""A vLLM attention backend over stock's pages, which gives each part of a step its fastest kernel.

Our kernel serves all of it, but for the long prefills that FlashAttention 2 can read.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from vllm.config import VllmConfig
from vllm.v1.attention import backend as stock
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend
from vllm.v1.attention.backends.utils import compute_mm_prefix_range_tensor
from vllm.v1.kv_cache_interface import AttentionSpec

from genesis_kernels.attention.batch import Scoring
from genesis_kernels.attention.pages import Pages
from genesis_kernels.attention.store import store
from genesis_lab.overlay import engagement
from genesis_lab.patches.attention.paged import _segments
from genesis_lab.patches.attention.paged._formats import page_format


@dataclass
class Metadata:
    """A step's requests, in runs of similar query lengths."""

    segments: list[_segments.Segment]
    causal: bool
    # Under this name, Gemma clears it for the layers whose images are causal.
    mm_prefix_range_tensor: torch.Tensor | None


class MetadataBuilder(stock.AttentionMetadataBuilder[Metadata]):
    _cudagraph_support: ClassVar[stock.AttentionCGSupport] = stock.AttentionCGSupport.UNIFORM_BATCH
    # Lets all of a drafter's steps share one CUDA graph.
    supports_draft_decode_metadata_update = True

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=True)

    def update_draft_decode_metadata(self, metadata: Metadata) -> None:
        """Does nothing, because the kernel reads the drafter's own buffers on the device."""

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: stock.CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> Metadata:
        common = common_attn_metadata
        if not isinstance(common.causal, bool):
            raise RuntimeError("GL3 needs one causal mask for all requests. Switch it off.")
        segments = _segments.cut(common, self.reorder_batch_threshold)
        images = compute_mm_prefix_range_tensor(
            common.mm_req_doc_ranges, common.num_reqs, common.seq_lens.device
        )
        return Metadata(segments, common.causal, images)


def _with_adjacent_heads(rows: torch.Tensor) -> torch.Tensor:
    """Returns [tokens, heads, head_size] as the kernels take it. Most models need no copy."""
    return rows if rows[:1].is_contiguous() else rows.contiguous()


class AttentionImpl(stock.AttentionImpl[Metadata]):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None = None,
        attn_type: str = stock.AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        **_unused: Any,
    ) -> None:
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = float(scale)
        self.num_kv_heads = num_kv_heads
        self.kv_cache_dtype = kv_cache_dtype
        self.scoring = Scoring(
            self.scale, window=sliding_window or 0, soft_cap=logits_soft_cap or 0
        )
        self.supports_quant_query_input = False

    def pages(self, layer: stock.AttentionLayer, kv_cache: torch.Tensor) -> Pages:
        """Returns the cache with its format and the layer's scales."""
        cache_format = page_format(self.kv_cache_dtype, kv_cache.dtype)
        assert cache_format is not None
        if cache_format.startswith("fp8"):
            return Pages(kv_cache, cache_format, layer._k_scale, layer._v_scale)
        return Pages(kv_cache, cache_format)

    def do_kv_cache_update(
        self,
        layer: stock.AttentionLayer,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
    ) -> None:
        if kv_cache.numel() and len(slot_mapping):
            key, value = _with_adjacent_heads(key), _with_adjacent_heads(value)
            store(key, value, self.pages(layer, kv_cache), slot_mapping)

    def forward(
        self,
        layer: stock.AttentionLayer,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Metadata | None,
        output: torch.Tensor,
        **_output_scales: torch.Tensor | None,
    ) -> torch.Tensor:
        if attn_metadata is None:
            # vLLM is measuring memory, and has no cache yet.
            return output.zero_()
        query = _with_adjacent_heads(query)
        pages = self.pages(layer, kv_cache)
        scoring = replace(
            self.scoring,
            causal=attn_metadata.causal,
            window_limits_images=layer.mm_prefix_clamp_sliding_window,
        )
        for segment in attn_metadata.segments:
            segment.attend(query, pages, scoring, attn_metadata.mm_prefix_range_tensor, output)
        engagement.count("GL3")
        return output


class Backend(TritonAttentionBackend):
    """Its pages, block sizes and name are those of stock's Triton attention."""

    @staticmethod
    def get_impl_cls() -> type[AttentionImpl]:
        return AttentionImpl

    @staticmethod
    def get_builder_cls() -> type[MetadataBuilder]:
        return MetadataBuilder
