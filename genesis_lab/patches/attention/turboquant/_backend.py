"""vLLM's TurboQuant backend over our blocks: every kernel that touches the cache is ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.v1.attention.backends import turboquant_attn as stock
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.attention.ops import triton_turboquant_decode

from genesis_kernels.turboquant.attention import LaunchConfig, paged_attention
from genesis_kernels.turboquant.expand import expand
from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_kernels.turboquant.store import store
from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around_launch
from genesis_lab.patches.attention.turboquant import _continued_prefill, key_range, sparse_values

_enabled: set[str] = set()
_PRESET_OF_BITS = {bits: preset for preset, bits in PRESETS.items()}


def enable(patch_id: str) -> None:
    if current_platform.is_rocm():
        raise RuntimeError("its kernel is written for NVIDIA GPUs")
    _enabled.add(patch_id)
    register_backend(AttentionBackendEnum.TURBOQUANT, f"{__name__}.Backend")
    # Without P38 stock's prefill stays, but for the two places where it reads the cache.
    stock.triton_turboquant_decode_attention = _short_continuation
    around_launch(stock, "_tq_full_dequant_kv")(_expand_prefix)
    # Our blocks hold e4m3 on every card.
    stock._use_fp8_e4b15 = lambda device: 0


def is_enabled(patch_id: str) -> bool:
    return patch_id in _enabled


def step_kind(rows: int) -> str:
    """The key in `tuned.overrides` of a decode step with so many rows a request."""
    return "tq-verify" if rows > 1 else "tq-decode"


def tuned_attend(
    query: torch.Tensor, *batch: torch.Tensor, layout: SlotLayout, step: str = "", **rest: Any
) -> Any:
    """`attend`, launched as the tuning table and the patches' variables say."""
    settings: Any = tuned.settings(
        "tq-attention",
        format=_PRESET_OF_BITS[layout.key_bits, layout.value_bits],
        heads=query.shape[1],
        kv_heads=batch[0].shape[2],
        head_size=layout.head_size,
        rows=rest["max_query_length"],
    )
    if tuned.overrides.get("tq-attention"):
        engagement.count("P18b")
    settings = settings | tuned.overrides.get(step, {})
    splits = settings.pop("splits", 0)
    return paged_attention(
        query, *batch, layout=layout, launch=LaunchConfig(**settings), splits=splits, **rest
    )


def _short_continuation(query: torch.Tensor, kv_cache: torch.Tensor, **given: Any) -> Any:
    """Stock presents each row of one request as a request, and reads the cache once for each."""
    rows, _, size = query.shape
    starts = torch.arange(0, rows + 1, rows, dtype=torch.int32, device=query.device)
    return tuned_attend(
        *(query, kv_cache, given["block_table"][:1], starts, given["seq_lens"][-1:]),
        layout=SlotLayout(size, given["mse_bits"] or 8, given["value_quant_bits"]),
        centroids=given["centroids"],
        scale=given["scale"],
        max_query_length=rows,
    )


def _expand_prefix(_: Callable[..., Any], *args: Any, **given: Any) -> None:
    cache, page_table, centroids, keys, values = args[:5]
    layout = SlotLayout(given["HEAD_DIM"], given["MSE_BITS"] or 8, given["VQB"])
    expand(cache, page_table[0], keys[0], values[0], layout=layout, centroids=centroids)


@dataclass
class Metadata(stock.TurboQuantMetadata):
    """A batch whose decode rows are ours."""

    patch_id: str = ""
    max_decode_rows: int = 1
    prefill: Any = None


def _prefill_part(batch: Any) -> Any:
    """The requests behind the decode rows, as a batch of their own."""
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
        # Lets all of a drafter's steps share one CUDA graph.
        self.supports_draft_decode_metadata_update = True

    def _reserve_workspace(self) -> None:
        if "P38" in _enabled:
            _continued_prefill.reserve(self.vllm_config, self.kv_cache_spec, self.layer_names)
        else:
            super()._reserve_workspace()

    def update_draft_decode_metadata(self, metadata: Any) -> None:
        """Nothing to do: the kernel reads the drafter's own buffers, on the device."""

    def build(self, common_prefix_len: int, common_attn_metadata: Any, **kwargs: Any) -> Any:
        batch = super().build(common_prefix_len, common_attn_metadata, **kwargs)
        if batch.num_decodes == 0:
            return batch
        mixed = batch.num_decodes < common_attn_metadata.num_reqs
        rows = batch.max_query_len
        if mixed:
            rows = int(batch.query_start_loc_cpu[: batch.num_decodes + 1].diff().max())
        patch_id = "P40" if rows <= 1 and "P40" in _enabled else "P67"
        prefill = _prefill_part(batch) if mixed else None
        return Metadata(**vars(batch), patch_id=patch_id, max_decode_rows=rows, prefill=prefill)


class Attention(stock.TurboQuantAttentionImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        device = torch.cuda.current_device() if current_platform.is_cuda() else 0
        self.stock_would_clip = bool(triton_turboquant_decode._use_fp8_e4b15(device))
        try:
            self.layout = SlotLayout.of(self.kv_cache_dtype, self.head_size)
        except ValueError as error:
            raise RuntimeError(f"P40 and P67 cannot serve this model: {error}. Use P65.") from None
        sparse_values.allocate_counts(torch.device(current_platform.device_type))

    def _store_kv(self, key: Any, value: Any, kv_cache: Any, slot_mapping: Any, layer: Any) -> None:
        store(key, value, kv_cache, slot_mapping, layout=self.layout, centroids=layer._tq_centroids)
        if key_range.installed and self.stock_would_clip and not self.layout.coded_keys:
            engagement.count("GL2")

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Any,
        output: torch.Tensor,
        **_: Any,
    ) -> Any:
        batch = attn_metadata
        if not isinstance(batch, Metadata):
            return self._prefill(layer, query, key, value, kv_cache, batch, output)

        self._ensure_on_device(layer, query.device)
        requests, tokens = batch.num_decodes, batch.num_decode_tokens
        shape = (tokens, self.num_heads, self.head_size)
        tuned_attend(
            query[:tokens].view(shape),
            kv_cache.transpose(1, 2),
            batch.block_table,
            batch.query_start_loc[: requests + 1],
            batch.seq_lens[:requests],
            layout=self.layout,
            step=step_kind(batch.max_decode_rows),
            centroids=layer._tq_centroids,
            scale=self.scale,
            max_query_length=batch.max_decode_rows,
            out=output[:tokens].view(shape),
            sparsity=sparse_values.sparsity(batch.max_decode_rows),
        )
        engagement.count(batch.patch_id)
        if batch.prefill is not None:
            rest = query[tokens:], key[tokens:], value[tokens:]
            self._prefill(layer, *rest, kv_cache, batch.prefill, output[tokens:])
        return output

    def _prefill(self, layer: Any, *step: Any) -> Any:
        query, key, value, kv_cache, batch, output = step
        if "P38" not in _enabled or batch is None or batch.num_actual_tokens <= 0:
            return super().forward(layer, *step)
        self._ensure_on_device(layer, query.device)
        rows = batch.num_actual_tokens
        tensors = (x[:rows].view(rows, -1, self.head_size) for x in (query, key, value, output))
        known = {"layout": self.layout, "centroids": layer._tq_centroids}
        prefill = _continued_prefill.Prefill(self.scale, self.fa_version, known, tuned_attend)
        prefill(*tensors, cache=kv_cache.transpose(1, 2), batch=batch)
        return output


class Backend(stock.TurboQuantAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type[Attention]:
        return Attention

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder
