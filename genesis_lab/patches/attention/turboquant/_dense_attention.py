"""Attention over uncompressed keys and values: FlashAttention, or plain torch without it."""

from dataclasses import dataclass

import torch
from vllm.v1.attention.backends import turboquant_attn as stock

from genesis_kernels.turboquant import reference
from genesis_lab.patches.attention.turboquant._tuned_attention import single_request_start_loc


@dataclass(frozen=True)
class DenseAttention:
    """Each method writes to `out`, and returns the log-sum-exp, [num_heads, num_tokens]."""

    scale: float
    fa_version: int | None

    def causal(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        out: torch.Tensor,
        attn_metadata: stock.TurboQuantMetadata,
    ) -> torch.Tensor:
        """Attends each request of the batch over its own new tokens."""
        if stock._HAS_FLASH_ATTN:
            return self._flash_attention(
                query,
                key,
                value,
                out,
                cu_seqlens_q=attn_metadata.query_start_loc,
                max_seqlen_q=attn_metadata.max_query_len,
                cu_seqlens_k=attn_metadata.query_start_loc,
                max_seqlen_k=attn_metadata.max_query_len,
                causal=True,
            )
        query_lens = attn_metadata.query_start_loc_cpu.diff().tolist()
        requests = zip(
            *(tensor.split(query_lens) for tensor in (query, key, value, out)), strict=True
        )
        lses = [
            reference.dense_attention(*tensors, scale=self.scale, causal=True)
            for tensors in requests
        ]
        return torch.cat(lses, 1)

    def unmasked(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, out: torch.Tensor
    ) -> torch.Tensor:
        """Attends one request's new tokens over a window of its prefix."""
        if not stock._HAS_FLASH_ATTN:
            return reference.dense_attention(query, key, value, out, scale=self.scale, causal=False)
        return self._flash_attention(
            query,
            key,
            value,
            out,
            cu_seqlens_q=single_request_start_loc(len(query), query.device),
            max_seqlen_q=len(query),
            cu_seqlens_k=single_request_start_loc(len(key), key.device),
            max_seqlen_k=len(key),
            causal=False,
        )

    def _flash_attention(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        out: torch.Tensor,
        *,
        cu_seqlens_q: torch.Tensor,
        max_seqlen_q: int,
        cu_seqlens_k: torch.Tensor,
        max_seqlen_k: int,
        causal: bool,
    ) -> torch.Tensor:
        version = {} if self.fa_version is None else {"fa_version": self.fa_version}
        _, lse = stock.flash_attn_varlen_func(
            query,
            key,
            value,
            cu_seqlens_q=cu_seqlens_q,
            max_seqlen_q=max_seqlen_q,
            cu_seqlens_k=cu_seqlens_k,
            max_seqlen_k=max_seqlen_k,
            softmax_scale=self.scale,
            causal=causal,
            out=out,
            return_softmax_lse=True,
            # Splits would each need a float32 copy of the output.
            num_splits=1,
            **version,
        )
        return lse
