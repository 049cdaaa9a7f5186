"""The attention kernels that vLLM installs, called as its backends do on an Ampere card.

Each function takes a batch, and returns a call over pages like the given ones.
"""

import importlib.util
from collections.abc import Callable

import torch

from genesis_kernels.attention.batch import Batch, Scoring
from genesis_kernels.attention.pages import ELEMENT_TYPES, INT8, Pages

Run = Callable[[Pages], torch.Tensor]
FLASHINFER_WORKSPACE_BYTES = 256 << 20


def _keys_and_values(pages: Pages) -> tuple[torch.Tensor, ...]:
    """Returns views [blocks, block_size, KV heads, head size], with INT8's scales at the end."""
    slots = pages.data.view(ELEMENT_TYPES[pages.format]).transpose(1, 2)
    return tuple(slots.chunk(2, dim=-1))


def _window_size(scoring: Scoring) -> tuple[int, int]:
    return (scoring.window - 1, 0) if scoring.window else (-1, -1)


def flash_attention(query: torch.Tensor, pages: Pages, batch: Batch, scoring: Scoring) -> Run:
    from vllm.v1.attention.backends.fa_utils import flash_attn_varlen_func

    max_seq_len = int(batch.seq_lens.max())
    return lambda pages: flash_attn_varlen_func(
        query,
        *_keys_and_values(pages),
        max_seqlen_q=batch.max_query_len,
        cu_seqlens_q=batch.query_start_loc,
        max_seqlen_k=max_seq_len,
        seqused_k=batch.seq_lens,
        softmax_scale=scoring.scale,
        causal=True,
        window_size=list(_window_size(scoring)),
        block_table=batch.block_table,
        fa_version=2,
    )


def triton_attention(query: torch.Tensor, pages: Pages, batch: Batch, scoring: Scoring) -> Run:
    from vllm.v1.attention.backends import triton_attn as stock

    num_reqs, num_kv_heads = len(batch.seq_lens), pages.data.shape[1]
    max_seq_len = int(batch.seq_lens.max())
    scratch_tokens = min(len(query), num_reqs * stock.MAX_3D_QUERY_LEN)
    segments = scratch_tokens, query.shape[1], stock.NUM_PAR_SOFTMAX_SEGMENTS
    scratch = {
        "softmax_segm_output": query.new_empty((*segments, query.shape[2]), dtype=torch.float32),
        "softmax_segm_max": query.new_empty(segments, dtype=torch.float32),
        "softmax_segm_expsum": query.new_empty(segments, dtype=torch.float32),
    }

    def run(pages: Pages) -> torch.Tensor:
        keys, values = _keys_and_values(pages)
        scales: dict[str, torch.Tensor | None] = {"k_descale": None, "v_descale": None}
        if pages.format == INT8:
            scales["k_scale_cache"] = keys[..., pages.head_size :].view(torch.float32)[..., 0]
            scales["v_scale_cache"] = values[..., pages.head_size :].view(torch.float32)[..., 0]
        elif pages.key_scale is not None and pages.value_scale is not None:
            scales["k_descale"] = pages.key_scale.expand(num_reqs, num_kv_heads)
            scales["v_descale"] = pages.value_scale.expand(num_reqs, num_kv_heads)
        out = torch.empty_like(query)
        stock.unified_attention(
            query,
            keys,
            values,
            out,
            cu_seqlens_q=batch.query_start_loc,
            max_seqlen_q=batch.max_query_len,
            seqused_k=batch.seq_lens,
            max_seqlen_k=max_seq_len,
            softmax_scale=scoring.scale,
            causal=True,
            window_size=_window_size(scoring),
            block_table=batch.block_table,
            softcap=0,
            q_descale=None,
            seq_threshold_3D=stock.MIN_LAUNCH_GRID_SIZE_2D // num_kv_heads,
            num_par_softmax_segments=stock.NUM_PAR_SOFTMAX_SEGMENTS,
            kv_quant_mode=stock.get_kv_quant_mode(pages.format),
            **scratch,
            **scales,
        )
        return out

    return run


def flashinfer(query: torch.Tensor, pages: Pages, batch: Batch, scoring: Scoring) -> Run:
    from flashinfer import BatchDecodeWithPagedKVCacheWrapper

    _, num_kv_heads, block_size, _ = pages.data.shape
    num_reqs, blocks_per_request = batch.block_table.shape
    table = (
        torch.arange(num_reqs + 1, device=query.device).int() * blocks_per_request,
        batch.block_table.flatten(),
        (batch.seq_lens - 1) % block_size + 1,
    )
    workspace = query.new_zeros(FLASHINFER_WORKSPACE_BYTES, dtype=torch.uint8)
    buffers = (tensor.clone() for tensor in table)
    wrapper = BatchDecodeWithPagedKVCacheWrapper(
        workspace, "NHD", True, True, *buffers, backend="fa2"
    )
    wrapper.plan(
        *table,
        query.shape[1],
        num_kv_heads,
        pages.head_size,
        block_size,
        window_left=_window_size(scoring)[0],
        q_data_type=query.dtype,
        kv_data_type=ELEMENT_TYPES[pages.format],
        q_len_per_req=batch.max_query_len,
    )
    # Scales of 1, a checkpoint's usual ones, spare it a launch of its own.
    return lambda pages: wrapper.run(query, _keys_and_values(pages))


BY_NAME = {
    "FlashAttention 2": flash_attention,
    "FlashInfer": flashinfer,
    "Triton attention": triton_attention,
}


def available(pages: Pages) -> list[str]:
    """Returns the kernels that can read these pages on an RTX 3090, stock's choice first."""
    names = []
    if pages.head_size <= 256 and not pages.is_quantised:
        names.append("FlashAttention 2")
    if pages.head_size <= 256 and pages.format != INT8 and importlib.util.find_spec("flashinfer"):
        names.append("FlashInfer")
    if not pages.is_fp8:
        names.append("Triton attention")
    return names
