"""vLLM's TurboQuant backend over our page layout: every kernel that touches the cache is ours.

Which code serves a step is up to the parts that patches register in `_parts`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionLayer, CommonAttentionMetadata
from vllm.v1.attention.backends import turboquant_attn as stock
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.kv_cache_interface import AttentionSpec

from genesis_kernels.attention.geometry import FLASH_ATTENTION_MAX_HEAD_SIZE
from genesis_kernels.turboquant.expand import expand
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_kernels.turboquant.store import store
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around_launch
from genesis_lab.patches.attention.turboquant import _parts, _tuned_attention


def enable() -> None:
    """Makes vLLM use this backend for a TurboQuant cache."""
    if current_platform.is_rocm():
        raise RuntimeError("its kernel is written for NVIDIA GPUs")
    register_backend(AttentionBackendEnum.TURBOQUANT, f"{__name__}.Backend")
    # Without a prefill part stock's prefill stays, but for the two places where it reads the cache.
    stock.triton_turboquant_decode_attention = _attend_short_continuation
    around_launch(stock, "_tq_full_dequant_kv")(_expand_prefix)
    # Our pages hold e4m3 on every card.
    stock._use_fp8_e4b15 = lambda device: 0


def _attend_short_continuation(
    query: torch.Tensor,
    kv_cache: torch.Tensor,
    *,
    block_table: torch.Tensor,
    seq_lens: torch.Tensor,
    centroids: torch.Tensor,
    scale: float,
    mse_bits: int,
    value_quant_bits: int,
    **_stock_only: Any,
) -> torch.Tensor:
    """Attends for the few new tokens of one request, in place of stock's decode kernel.

    Stock presents each token as a request of its own, and reads the cache once for each.
    """
    query_len, _, head_size = query.shape
    return _tuned_attention.attend(
        query,
        kv_cache,
        block_table[:1],
        _tuned_attention.single_request_start_loc(query_len, query.device),
        seq_lens[-1:],
        layout=SlotLayout(head_size, key_bits=mse_bits or 8, value_bits=value_quant_bits),
        centroids=centroids,
        scale=scale,
        max_query_len=query_len,
    )


def _expand_prefix(
    _stock_launch: Callable[..., None],
    kv_cache: torch.Tensor,
    block_table: torch.Tensor,
    centroids: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    *_strides: int,
    HEAD_DIM: int,
    MSE_BITS: int,
    VQB: int,
    **_stock_only: int,
) -> None:
    """Dequantises one request's cached tokens, in place of stock's `_tq_full_dequant_kv`."""
    layout = SlotLayout(HEAD_DIM, key_bits=MSE_BITS or 8, value_bits=VQB)
    expand(kv_cache, block_table[0], keys[0], values[0], layout=layout, centroids=centroids)


@dataclass
class Metadata(stock.TurboQuantMetadata):
    """The metadata of a batch that starts with decode requests, which our kernel serves."""

    max_decode_query_len: int = 1
    prefill_metadata: stock.TurboQuantMetadata | None = None


def _prefill_metadata(metadata: stock.TurboQuantMetadata) -> stock.TurboQuantMetadata:
    """Returns the requests behind the decode requests, as a batch of their own."""
    num_decodes = metadata.num_decodes
    num_decode_tokens = metadata.num_decode_tokens
    seq_lens_cpu = None
    max_seq_len = metadata.max_seq_len
    if metadata.seq_lens_cpu is not None:
        seq_lens_cpu = metadata.seq_lens_cpu[num_decodes:]
        max_seq_len = int(seq_lens_cpu.max())
    return replace(
        metadata,
        seq_lens=metadata.seq_lens[num_decodes:],
        seq_lens_cpu=seq_lens_cpu,
        slot_mapping=metadata.slot_mapping[num_decode_tokens:],
        block_table=metadata.block_table[num_decodes:],
        query_start_loc=metadata.query_start_loc[num_decodes:] - num_decode_tokens,
        query_start_loc_cpu=metadata.query_start_loc_cpu[num_decodes:] - num_decode_tokens,
        num_actual_tokens=metadata.num_actual_tokens - num_decode_tokens,
        max_seq_len=max_seq_len,
        num_decodes=0,
        num_decode_tokens=0,
    )


class MetadataBuilder(stock.TurboQuantMetadataBuilder):
    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        has_verify_part = _parts.installed.verify is not None
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=has_verify_part)
        # Lets all of a drafter's steps share one CUDA graph.
        self.supports_draft_decode_metadata_update = True

    def _reserve_workspace(self) -> None:
        if self.kv_cache_spec.head_size > FLASH_ATTENTION_MAX_HEAD_SIZE:
            return
        prefill = _parts.installed.prefill
        if prefill is not None:
            prefill.reserve_workspace(self.vllm_config, self.kv_cache_spec, self.layer_names)
        else:
            super()._reserve_workspace()

    def update_draft_decode_metadata(self, metadata: stock.TurboQuantMetadata) -> None:
        """Does nothing, because the kernel reads the drafter's own buffers on the device."""

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> stock.TurboQuantMetadata:
        """Returns our `Metadata` if the batch has decode requests, and stock's otherwise."""
        metadata = super().build(common_prefix_len, common_attn_metadata, fast_build)
        if metadata.num_decodes == 0:
            return metadata
        max_query_len = metadata.max_query_len
        prefill_metadata = None
        if metadata.num_decodes < common_attn_metadata.num_reqs:
            decode_start_loc = metadata.query_start_loc_cpu[: metadata.num_decodes + 1]
            max_query_len = int(decode_start_loc.diff().max())
            prefill_metadata = _prefill_metadata(metadata)
        return Metadata(
            **vars(metadata),
            max_decode_query_len=max_query_len,
            prefill_metadata=prefill_metadata,
        )


class AttentionImpl(stock.TurboQuantAttentionImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        try:
            self.layout = SlotLayout.from_preset(self.kv_cache_dtype, self.head_size)
        except ValueError as error:
            raise RuntimeError(f"P40 and P67 cannot serve this model: {error}. Use P65.") from None
        _parts.installed.allocate_sparsity(torch.device(current_platform.device_type))

    def _store_kv(
        self,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
        layer: AttentionLayer,
    ) -> None:
        store(key, value, kv_cache, slot_mapping, layout=self.layout, centroids=layer._tq_centroids)
        for callback in _parts.installed.store_callbacks:
            callback(self.layout, key.device)

    def forward(
        self,
        layer: AttentionLayer,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: stock.TurboQuantMetadata | None,
        output: torch.Tensor,
        **_output_scales: torch.Tensor | None,
    ) -> torch.Tensor:
        """Attends for the batch's decode requests, and then for the prefills behind them."""
        if not isinstance(attn_metadata, Metadata):
            return self._prefill(layer, query, key, value, kv_cache, attn_metadata, output)

        self._decode(layer, query, kv_cache, attn_metadata, output)
        if attn_metadata.prefill_metadata is not None:
            start = attn_metadata.num_decode_tokens
            self._prefill(
                layer,
                query[start:],
                key[start:],
                value[start:],
                kv_cache,
                attn_metadata.prefill_metadata,
                output[start:],
            )
        return output

    def _decode(
        self,
        layer: AttentionLayer,
        query: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Metadata,
        output: torch.Tensor,
    ) -> None:
        self._ensure_on_device(layer, query.device)
        num_reqs = attn_metadata.num_decodes
        num_tokens = attn_metadata.num_decode_tokens
        max_query_len = attn_metadata.max_decode_query_len
        shape = (num_tokens, self.num_heads, self.head_size)
        part = _parts.installed.decode_part(max_query_len)
        attend = part.attend or _tuned_attention.attend
        attend(
            query[:num_tokens].view(shape),
            kv_cache.transpose(1, 2),
            attn_metadata.block_table,
            attn_metadata.query_start_loc[: num_reqs + 1],
            attn_metadata.seq_lens[:num_reqs],
            layout=self.layout,
            centroids=layer._tq_centroids,
            scale=self.scale,
            max_query_len=max_query_len,
            out=output[:num_tokens].view(shape),
            step_kind=_tuned_attention.step_kind(max_query_len),
            sparsity=_parts.installed.sparsity(max_query_len),
        )
        engagement.count(part.patch_id)

    def _prefill_from_cache(
        self,
        layer: AttentionLayer,
        query: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: stock.TurboQuantMetadata,
        output: torch.Tensor,
    ) -> torch.Tensor:
        """Prefills in the decode kernel, which reads the new tokens compressed too."""
        self._ensure_on_device(layer, query.device)
        num_tokens = attn_metadata.num_actual_tokens
        shape = (num_tokens, self.num_heads, self.head_size)
        _tuned_attention.attend(
            query[:num_tokens].view(shape),
            kv_cache.transpose(1, 2),
            attn_metadata.block_table,
            attn_metadata.query_start_loc,
            attn_metadata.seq_lens,
            layout=self.layout,
            centroids=layer._tq_centroids,
            scale=self.scale,
            max_query_len=attn_metadata.max_query_len,
            out=output[:num_tokens].view(shape),
        )
        return output

    def _prefill(
        self,
        layer: AttentionLayer,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: stock.TurboQuantMetadata | None,
        output: torch.Tensor,
    ) -> torch.Tensor:
        if attn_metadata is not None and self.head_size > FLASH_ATTENTION_MAX_HEAD_SIZE:
            return self._prefill_from_cache(layer, query, kv_cache, attn_metadata, output)
        prefill = _parts.installed.prefill
        if prefill is None or attn_metadata is None or attn_metadata.num_actual_tokens <= 0:
            return super().forward(layer, query, key, value, kv_cache, attn_metadata, output)
        self._ensure_on_device(layer, query.device)
        num_tokens = attn_metadata.num_actual_tokens
        shape = (num_tokens, -1, self.head_size)
        prefill.forward(
            self,
            query=query[:num_tokens].view(shape),
            key=key[:num_tokens].view(shape),
            value=value[:num_tokens].view(shape),
            kv_cache=kv_cache.transpose(1, 2),
            attn_metadata=attn_metadata,
            out=output[:num_tokens].view(shape),
            centroids=layer._tq_centroids,
        )
        return output


class Backend(stock.TurboQuantAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type[AttentionImpl]:
        return AttentionImpl

    @staticmethod
    def get_builder_cls() -> type[MetadataBuilder]:
        return MetadataBuilder
