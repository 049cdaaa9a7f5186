"""Brings the state of every GDN layer up to the accepted tokens, in one launch after sampling."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from genesis_kernels.gdn.pages import MAX_BLOCK_TOKENS, NULL_PAGE, Pages, dot_halves, halves

BLOCK_TOKENS = tl.constexpr(MAX_BLOCK_TOKENS)
# A layer's pages lie a whole number of these bytes from the first layer's.
ALIGNMENT = tl.constexpr(16)
BLOCK_V = 32
WARPS = 4


class Boundaries(NamedTuple):
    """With prefix caching, a request has a page for each `block_size` tokens."""

    block_size: int
    # By request: the column of the block table that holds the running state.
    columns: torch.Tensor
    # By request, and with this step's accepted tokens.
    num_computed_tokens: torch.Tensor


@triton.jit
def _in_layer(p_first_layer: tl.tensor, layer_offset: tl.tensor) -> tl.tensor:
    ELEMENTS: tl.constexpr = 8 * ALIGNMENT // p_first_layer.dtype.element_ty.primitive_bitwidth
    return p_first_layer + layer_offset * ELEMENTS


@triton.jit
def _state_after(
    b_state: tl.tensor,
    p_update: tl.tensor,
    p_key: tl.tensor,
    p_log_decay: tl.tensor,
    num_tokens: tl.tensor,
) -> tl.tensor:
    i_token = tl.arange(0, BLOCK_TOKENS)
    b_is_token = i_token < num_tokens
    last_log_decay = tl.load(p_log_decay + num_tokens - 1)
    b_decay = tl.exp(last_log_decay - tl.load(p_log_decay + i_token, b_is_token, 0))
    b_update = tl.load(p_update, b_is_token[None, :], 0) * b_decay[None, :]
    b_key = tl.load(p_key, b_is_token[:, None], 0)
    b_high, b_low = halves(b_update, b_key.dtype)
    # Tensor cores truncate as they add, so the state itself stays out of their sum.
    b_added = dot_halves(b_high, b_low, b_key, tl.zeros_like(b_state))
    return b_state * tl.exp(last_log_decay) + b_added


@triton.jit(do_not_specialize_on_alignment=["p_requests", "p_was_verified", "p_num_sampled"])
def _commit_kernel(
    p_states: tl.tensor,
    p_updates: tl.tensor,
    p_keys: tl.tensor,
    p_log_decays: tl.tensor,
    p_block_tables: tl.tensor,
    p_offsets: tl.tensor,
    p_requests: tl.tensor,
    p_was_verified: tl.tensor,
    p_num_sampled: tl.tensor,
    p_columns: tl.tensor,
    p_num_computed: tl.tensor,
    TABLE_STRIDE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    PAGES: tl.constexpr,
    BLOCK_V: tl.constexpr,
) -> None:
    K: tl.constexpr = PAGES.K
    V: tl.constexpr = PAGES.V
    i_row = tl.program_id(2)
    i_request = tl.load(p_requests + i_row).to(tl.int64)
    was_verified = tl.load(p_was_verified + i_row)
    # A prompt's lone token is verified too, and samples nothing.
    num_accepted = tl.maximum(tl.load(p_num_sampled + i_row), 1)
    layer_offset = tl.load(p_offsets + 2 * tl.program_id(1))
    table_offset = tl.load(p_offsets + 2 * tl.program_id(1) + 1)
    p_table = p_block_tables + table_offset + i_request * TABLE_STRIDE
    i_column = tl.load(p_columns + i_request) if BLOCK_SIZE else 0
    i_page = tl.load(p_table + i_column).to(tl.int64)
    if (was_verified == 0) | (i_page == NULL_PAGE):
        return

    i_head = tl.program_id(0) // (V // BLOCK_V)
    i_key_head = i_head // (PAGES.VALUE_HEADS // PAGES.KEY_HEADS)
    i_v = (tl.program_id(0) % (V // BLOCK_V) * BLOCK_V + tl.arange(0, BLOCK_V))[:, None]
    i_k = tl.arange(0, K)[None, :]
    i_token = tl.arange(0, BLOCK_TOKENS)
    p_update = _in_layer(p_updates, layer_offset) + i_page * PAGES.UPDATE_STRIDE
    p_update += (i_head * PAGES.TOKENS + i_token[None, :]) * V + i_v
    p_key = _in_layer(p_keys, layer_offset) + i_page * PAGES.KEY_STRIDE
    p_key += (i_key_head * PAGES.TOKENS + i_token[:, None]) * K + i_k
    p_log_decay = _in_layer(p_log_decays, layer_offset) + i_page * PAGES.DECAY_STRIDE
    p_log_decay += i_head * PAGES.TOKENS
    p_tile = _in_layer(p_states, layer_offset) + (i_head * V + i_v) * K + i_k

    b_state = tl.load(p_tile + i_page * PAGES.STATE_STRIDE).to(tl.float32)
    b_accepted = _state_after(b_state, p_update, p_key, p_log_decay, num_accepted)
    tl.store(p_tile + i_page * PAGES.STATE_STRIDE, b_accepted)
    if BLOCK_SIZE:
        # A block that the accepted tokens completed is cached with the state at its end.
        num_computed = tl.load(p_num_computed + i_request)
        num_in_block = num_accepted - num_computed % BLOCK_SIZE
        i_full_column = num_computed // BLOCK_SIZE - 1
        if (num_in_block > 0) & (i_full_column != i_column):
            i_full_page = tl.load(p_table + i_full_column).to(tl.int64)
            b_full = _state_after(b_state, p_update, p_key, p_log_decay, num_in_block)
            tl.store(p_tile + i_full_page * PAGES.STATE_STRIDE, b_full)


class Committer:
    """Commits to a model's layers, which all have pages of one geometry."""

    def __init__(self, layers: Sequence[tuple[Pages, torch.Tensor]]) -> None:
        """Takes each layer's pages, and its block table [requests, columns]."""
        self._pages, self._block_table = layers[0]
        self._geometry = self._pages.geometry
        offsets = []
        for pages, table in layers:
            pairs = zip(pages, self._pages, strict=True)
            (page_bytes,) = {part.data_ptr() - first.data_ptr() for part, first in pairs}
            table_bytes = table.data_ptr() - self._block_table.data_ptr()
            assert pages.geometry == self._geometry and page_bytes % ALIGNMENT.value == 0
            assert table.stride() == self._block_table.stride()
            offsets.append((page_bytes // ALIGNMENT.value, table_bytes // table.itemsize))
        self._offsets = torch.tensor(offsets, device=self._pages.states.device)

    def __call__(
        self,
        requests: torch.Tensor,
        was_verified: torch.Tensor,
        num_sampled: torch.Tensor,
        boundaries: Boundaries | None = None,
    ) -> None:
        """Adds the first `num_sampled` tokens of each verified row's block. All are [rows]."""
        geometry = self._geometry
        tiles = geometry.VALUE_HEADS * geometry.V // BLOCK_V
        _commit_kernel[tiles, len(self._offsets), len(requests)](
            *self._pages,
            self._block_table,
            self._offsets,
            requests,
            was_verified,
            num_sampled,
            boundaries.columns if boundaries else None,
            boundaries.num_computed_tokens if boundaries else None,
            TABLE_STRIDE=self._block_table.stride(0),
            BLOCK_SIZE=boundaries.block_size if boundaries else 0,
            PAGES=geometry,
            BLOCK_V=BLOCK_V,
            num_warps=WARPS,
        )
