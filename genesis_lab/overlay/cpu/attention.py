"""Paged causal attention in plain torch."""

import math
from typing import Any

import torch
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends import cpu_attn as stock
from vllm.v1.kv_cache_interface import KVCacheLayout


class Attention(stock.CPUAttentionBackendImpl):
    """The cache is [blocks, kv_heads, block_size, 2 * head_size]: a key, then its value."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        unsupported = {
            "encoder attention": self.attn_type != AttentionType.DECODER,
            "ALiBi": self.alibi_slopes is not None,
            "attention sinks": self.sinks is not None,
            "soft-capped scores": bool(self.logits_soft_cap),
            "an FP8 cache": self.kv_cache_dtype.startswith("fp8"),
        }
        for feature, is_used in unsupported.items():
            if is_used:
                raise NotImplementedError(f"genesis-lab's CPU support does not cover {feature}")

    def do_kv_cache_update(
        self,
        layer: torch.nn.Module,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
    ) -> None:
        (rows,) = torch.nonzero(slot_mapping >= 0, as_tuple=True)
        slots = slot_mapping[rows]
        block_size = kv_cache.shape[2]
        entries = torch.cat([key[rows], value[rows]], -1)
        kv_cache[slots // block_size, :, slots % block_size] = entries

    def forward(
        self,
        layer: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: stock.CPUAttentionMetadata | None,
        output: torch.Tensor,
        **_: Any,
    ) -> torch.Tensor:
        if attn_metadata is None:
            return output
        query_start_loc = attn_metadata.query_start_loc.tolist()
        block_size = kv_cache.shape[2]
        for request, seq_len in enumerate(attn_metadata.seq_lens.tolist()):
            start, end = query_start_loc[request : request + 2]
            block_ids = attn_metadata.block_table[request, : math.ceil(seq_len / block_size)]
            cached = kv_cache[block_ids].transpose(0, 1).flatten(1, 2)[:, :seq_len]
            keys, values = cached.chunk(2, -1)
            query_positions = torch.arange(seq_len - (end - start), seq_len)
            distance = query_positions[:, None] - torch.arange(seq_len)
            window = self.sliding_window if self.sliding_window > 0 else seq_len
            output[start:end] = torch.nn.functional.scaled_dot_product_attention(
                query[None, start:end].transpose(1, 2),
                keys[None],
                values[None],
                attn_mask=(distance >= 0) & (distance < window),
                scale=self.scale,
                enable_gqa=True,
            )[0].transpose(0, 1)
        return output


class Backend(stock.CPUAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type[Attention]:
        return Attention

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[KVCacheLayout, ...]:
        # The second is TurboQuant's, which a model's uncompressed layers must share.
        return KVCacheLayout.LBHNC, KVCacheLayout.LBNHC
