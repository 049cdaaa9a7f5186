"""Launches our attention kernel as the tuning table and the patches' variables say."""

from dataclasses import replace
from typing import cast

import torch

from genesis_kernels.attention.launch import default_launch
from genesis_kernels.attention.sparsity import Sparsity
from genesis_kernels.turboquant.attention import paged_attention
from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_lab.overlay import tuned
from genesis_lab.patches.attention.turboquant import _parts

_PRESET_BY_BITS = {bits: preset for preset, bits in PRESETS.items()}


def step_kind(max_query_len: int) -> str:
    """Returns the key in `tuned.overrides` of a step with so many query tokens per request."""
    return "tq-verify" if max_query_len > 1 else "tq-decode"


def single_request_start_loc(query_len: int, device: torch.device) -> torch.Tensor:
    """Returns [0, query_len], made on the device because a copy from the host would sync."""
    return torch.arange(0, query_len + 1, query_len, dtype=torch.int32, device=device)


def attend(
    query: torch.Tensor,
    kv_cache: torch.Tensor,
    block_table: torch.Tensor,
    query_start_loc: torch.Tensor,
    seq_lens: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
    scale: float,
    max_query_len: int,
    out: torch.Tensor | None = None,
    step_kind: str = "",
    sparsity: Sparsity | None = None,
) -> torch.Tensor:
    """Returns `paged_attention` with the tuned launch for this shape.

    step_kind: selects the overrides of a decode or verification step; empty in prefill
    """
    settings = tuned.settings(
        "tq-attention",
        format=_PRESET_BY_BITS[layout.key_bits, layout.value_bits],
        heads=query.shape[1],
        kv_heads=kv_cache.shape[2],
        head_size=layout.head_size,
        rows=max_query_len,
    )
    for callback in _parts.installed.launch_callbacks:
        callback()
    knobs = cast("dict[str, int]", settings | tuned.overrides.get(step_kind, {}))
    num_splits = knobs.pop("splits", 0)
    rows = max_query_len * query.shape[1] // kv_cache.shape[2]
    launch = default_launch(layout.geometry(kv_cache), rows, is_sparse=sparsity is not None)
    return paged_attention(
        query,
        kv_cache,
        block_table,
        query_start_loc,
        seq_lens,
        layout=layout,
        centroids=centroids,
        scale=scale,
        max_query_len=max_query_len,
        out=out,
        launch=replace(launch, **knobs),
        sparsity=sparsity,
        num_splits=num_splits,
    )
