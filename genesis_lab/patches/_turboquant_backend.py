"""vLLM's TurboQuant backend, with the leading decode rows of a batch sent to our kernel."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.v1.attention.backends import turboquant_attn as stock
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.attention.ops.triton_turboquant_decode import _use_fp8_e4b15

from genesis_kernels.turboquant.attention import Launch, attend
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.overlay import engagement, tuned
from genesis_lab.patches import turboquant_key_range

_enabled: set[str] = set()


def enable(patch_id: str) -> None:
    if current_platform.is_rocm():
        raise RuntimeError("its kernel is written for NVIDIA GPUs")
    _enabled.add(patch_id)
    register_backend(AttentionBackendEnum.TURBOQUANT, f"{__name__}.Backend")


@dataclass
class Metadata(stock.TurboQuantMetadata):
    """A batch whose decode rows are ours."""

    patch_id: str = ""
    max_decode_rows: int = 1
    prefill: Any = None


def _prefill_part(batch: Any) -> Any:
    """The requests behind the decode rows, as a batch of their own for stock."""
    requests, tokens = batch.num_decodes, batch.num_decode_tokens
    lengths = None if batch.seq_lens_cpu is None else batch.seq_lens_cpu[requests:]
    return replace(
        batch,
        seq_lens=batch.seq_lens[requests:],
        seq_lens_cpu=lengths,
        slot_mapping=batch.slot_mapping[tokens:],
        block_table=batch.block_table[requests:],
        query_start_loc=batch.query_start_loc[requests:] - tokens,
        query_start_loc_cpu=batch.query_start_loc_cpu[requests:] - tokens,
        num_actual_tokens=batch.num_actual_tokens - tokens,
        max_seq_len=batch.max_seq_len if lengths is None else int(lengths.max()),
        num_decodes=0,
        num_decode_tokens=0,
    )


class Builder(stock.TurboQuantMetadataBuilder):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._init_reorder_batch_threshold(1, supports_spec_as_decode="P67" in _enabled)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, **kwargs: Any) -> Any:
        batch = super().build(common_prefix_len, common_attn_metadata, **kwargs)
        if batch.num_decodes == 0:
            return batch
        mixed = batch.num_decodes < common_attn_metadata.num_reqs
        rows = batch.max_query_len
        if mixed:
            rows = int(batch.query_start_loc_cpu[: batch.num_decodes + 1].diff().max())
        patch_id = "P40" if rows <= 1 else "P67"
        if patch_id not in _enabled:
            return batch
        prefill = _prefill_part(batch) if mixed else None
        return Metadata(**vars(batch), patch_id=patch_id, max_decode_rows=rows, prefill=prefill)


class Attention(stock.TurboQuantAttentionImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        device = torch.cuda.current_device() if current_platform.is_cuda() else 0
        fp8_bias = 15 if _use_fp8_e4b15(device) and not turboquant_key_range.installed else 7
        try:
            self.layout = SlotLayout.of(self.kv_cache_dtype, self.head_size, fp8_bias)
        except ValueError as error:
            raise RuntimeError(f"P40 and P67 cannot serve this model: {error}. Use P65.") from None

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Any,
        output: torch.Tensor,
        **kwargs: Any,
    ) -> Any:
        batch = attn_metadata
        if not isinstance(batch, Metadata):
            return super().forward(layer, query, key, value, kv_cache, batch, output, **kwargs)

        self._ensure_on_device(layer, query.device)
        requests, tokens = batch.num_decodes, batch.num_decode_tokens
        shape = (tokens, self.num_heads, self.head_size)
        settings: Any = tuned.settings(
            "tq-attention",
            format=self.kv_cache_dtype,
            heads=self.num_heads,
            kv_heads=self.num_kv_heads,
            head_size=self.head_size,
            rows=batch.max_decode_rows,
        )
        attend(
            query[:tokens].view(shape),
            kv_cache.transpose(1, 2),
            batch.block_table,
            batch.query_start_loc[: requests + 1],
            batch.seq_lens[:requests],
            layout=self.layout,
            centroids=layer._tq_centroids,
            scale=self.scale,
            max_query_length=batch.max_decode_rows,
            out=output[:tokens].view(shape),
            launch=Launch(**settings),
        )
        engagement.count(batch.patch_id)
        if tuned.overrides.get("tq-attention"):
            engagement.count("P18b")
        if batch.prefill is not None:
            rest = query[tokens:], key[tokens:], value[tokens:]
            super().forward(layer, *rest, kv_cache, batch.prefill, output[tokens:], **kwargs)
        return output


class Backend(stock.TurboQuantAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type[Attention]:
        return Attention

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder
