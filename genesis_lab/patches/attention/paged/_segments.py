"""Cuts a step into decodes, short prefills and long ones, and sends each run to its kernel.

vLLM orders a step's requests by their query tokens. In another order the result is the same.
"""

import itertools
from dataclasses import dataclass, replace
from typing import cast

import torch
import triton
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends import fa_utils

from genesis_kernels.attention.batch import Batch, Scoring
from genesis_kernels.attention.geometry import FLASH_ATTENTION_MAX_HEAD_SIZE
from genesis_kernels.attention.launch import default_launch
from genesis_kernels.attention.pages import Pages
from genesis_kernels.attention.split import MAX_SPLIT_QUERY_LEN, paged_attention
from genesis_lab.overlay import tuned

# A short prefill is launched as a multiple of this, so that few kernels are compiled for them.
PREFILL_LEN_STEP = 16


@dataclass(frozen=True)
class Segment:
    """Neighbouring requests of a step, and their query tokens."""

    batch: Batch
    requests: slice
    tokens: slice
    max_seq_len: int
    is_decode: bool

    def attend(
        self,
        query: torch.Tensor,
        pages: Pages,
        scoring: Scoring,
        images: torch.Tensor | None,
        out: torch.Tensor,
    ) -> None:
        """Writes these requests' rows of the step's `out`."""
        query, out = query[self.tokens], out[self.tokens]
        batch = self.batch
        # An image is prefilled whole, so no decode token lies in one.
        if images is not None and not self.is_decode:
            batch = replace(batch, images=images[self.requests])
        if _suits_flash_attention(query, pages, batch):
            _flash_attention(query, pages, batch, scoring, self.max_seq_len, out)
            return
        geometry = pages.geometry
        num_heads = query.shape[1]
        launch = default_launch(geometry, batch.max_query_len * num_heads // geometry.NUM_KV_HEADS)
        if self.is_decode:
            settings = tuned.settings(
                "attention",
                format=pages.format,
                heads=num_heads,
                kv_heads=geometry.NUM_KV_HEADS,
                head_size=geometry.D,
                rows=batch.max_query_len,
            )
            launch = replace(launch, **cast("dict[str, int]", settings))
        paged_attention(query, pages, batch, scoring, out, launch)


def _suits_flash_attention(query: torch.Tensor, pages: Pages, batch: Batch) -> bool:
    return (
        batch.max_query_len > MAX_SPLIT_QUERY_LEN
        and batch.images is None
        and query.is_cuda
        and pages.data.dtype == query.dtype
        and pages.head_size <= FLASH_ATTENTION_MAX_HEAD_SIZE
    )


def _flash_attention(
    query: torch.Tensor,
    pages: Pages,
    batch: Batch,
    scoring: Scoring,
    max_seq_len: int,
    out: torch.Tensor,
) -> None:
    keys, values = pages.data.transpose(1, 2).chunk(2, dim=-1)
    fa_utils.flash_attn_varlen_func(
        query,
        keys,
        values,
        out=out,
        cu_seqlens_q=batch.query_start_loc,
        max_seqlen_q=batch.max_query_len,
        seqused_k=batch.seq_lens,
        max_seqlen_k=max_seq_len,
        softmax_scale=scoring.scale,
        causal=scoring.causal,
        window_size=[scoring.window - 1, scoring.tokens_ahead] if scoring.window else None,
        softcap=scoring.soft_cap,
        block_table=batch.block_table,
        fa_version=2,
    )


def launch_len(query_len: int, max_decode_len: int) -> int:
    """Returns the `max_query_len` to launch with, for requests of up to so many query tokens."""
    if query_len <= max_decode_len:
        return query_len
    return int(triton.cdiv(query_len, PREFILL_LEN_STEP)) * PREFILL_LEN_STEP


def _segment(
    step: CommonAttentionMetadata,
    requests: slice,
    tokens: slice,
    max_query_len: int,
    max_decode_len: int,
) -> Segment:
    query_start_loc = step.query_start_loc[requests.start : requests.stop + 1]
    # Only a view follows the step's own buffer, as a CUDA graph needs. It has one segment.
    if tokens.start:
        query_start_loc = query_start_loc - tokens.start
    batch = Batch(
        step.block_table_tensor[requests],
        query_start_loc,
        step.seq_lens[requests],
        launch_len(max_query_len, max_decode_len),
    )
    return Segment(batch, requests, tokens, step.max_seq_len, max_query_len <= max_decode_len)


def cut(step: CommonAttentionMetadata, max_decode_len: int) -> list[Segment]:
    """Returns the step's segments."""
    if step.max_query_len <= max_decode_len:
        whole = slice(0, step.num_reqs), slice(0, step.num_actual_tokens)
        return [_segment(step, *whole, step.max_query_len, max_decode_len)]

    starts = step.query_start_loc_cpu[: step.num_reqs + 1].tolist()
    query_lens = [end - start for start, end in itertools.pairwise(starts)]
    segments = []
    first = 0
    for limit in (max_decode_len, MAX_SPLIT_QUERY_LEN, step.max_query_len):
        end = first
        while end < step.num_reqs and query_lens[end] <= limit:
            end += 1
        if starts[end] > starts[first]:
            ranges = slice(first, end), slice(starts[first], starts[end])
            segments.append(_segment(step, *ranges, max(query_lens[first:end]), max_decode_len))
        first = end
    return segments
