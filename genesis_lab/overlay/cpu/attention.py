"""Paged causal attention in plain torch."""

from typing import Any

import torch
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends import cpu_attn as stock
from vllm.v1.kv_cache_interface import KVCacheLayout


class Attention(stock.CPUAttentionBackendImpl):
    """The cache is [blocks, kv_heads, block, 2 * head_size]: a token's key, then its value."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        unsupported = {
            "encoder attention": self.attn_type != AttentionType.DECODER,
            "ALiBi": self.alibi_slopes is not None,
            "attention sinks": self.sinks is not None,
            "soft-capped scores": bool(self.logits_soft_cap),
            "an FP8 cache": self.kv_cache_dtype.startswith("fp8"),
        }
        for feature, used in unsupported.items():
            if used:
                raise NotImplementedError(f"genesis-lab's CPU support does not cover {feature}")

    def do_kv_cache_update(
        self,
        layer: Any,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
    ) -> None:
        (rows,) = torch.nonzero(slot_mapping >= 0, as_tuple=True)
        slots, block = slot_mapping[rows], kv_cache.shape[2]
        kv_cache[slots // block, :, slots % block] = torch.cat([key[rows], value[rows]], -1)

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
    ) -> torch.Tensor:
        if attn_metadata is None:
            return output
        starts, block = attn_metadata.query_start_loc.tolist(), kv_cache.shape[2]
        for request, length in enumerate(attn_metadata.seq_lens.tolist()):
            first, last = starts[request : request + 2]
            blocks = attn_metadata.block_table[request, : -(-length // block)]
            keys, values = kv_cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length].chunk(2, -1)
            age = torch.arange(length - (last - first), length)[:, None] - torch.arange(length)
            window = self.sliding_window if self.sliding_window > 0 else length
            output[first:last] = torch.nn.functional.scaled_dot_product_attention(
                query[None, first:last].transpose(1, 2),
                keys[None],
                values[None],
                attn_mask=(age >= 0) & (age < window),
                scale=self.scale,
                enable_gqa=True,
            )[0].transpose(0, 1)
        return output


class Backend(stock.CPUAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type[Attention]:
        return Attention

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[Any, ...]:
        # The second is TurboQuant's, which a model's uncompressed layers must share.
        return KVCacheLayout.LBHNC, KVCacheLayout.LBNHC
