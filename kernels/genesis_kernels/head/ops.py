"""Launches the head's kernels. None waits for the device, so all can be part of a CUDA graph.

logits: [rows, at least tokens], in the hidden states' dtype. Further columns are left alone.
ranking: shaped as the logits, which it may be. It orders each row's tokens, and is -inf for any
    that must not be chosen.
weight: [tokens, hidden size], the original head. It may lie in pinned host memory.
hidden: [rows, hidden size]
"""

from dataclasses import dataclass

import torch
import triton

from genesis_kernels.head import programs, rough
from genesis_kernels.head.rough import Doubts, HotTokens, RoughHead

# The rows of a tile, of which a launch takes the smallest that holds its own, or the last.
ROW_TILES = (16, 32, 64)


@dataclass(frozen=True)
class LaunchConfig:
    """How `score` is launched. `benchmarks/head_kernels.py` compares these with others."""

    block_tokens: int = 64
    block_bytes: int = 128
    warps: int = 4
    stages: int = 4


def _slice_block(num_tokens: int) -> int:
    return int(triton.next_power_of_2(triton.cdiv(num_tokens, rough.num_slices(num_tokens))))


def _check_rescoring(
    logits: torch.Tensor, ranking: torch.Tensor, weight: torch.Tensor, hidden: torch.Tensor
) -> None:
    assert weight.is_contiguous() and hidden.is_contiguous() and weight.shape[1] == hidden.shape[1]
    for scores in (logits, ranking):
        assert len(scores) == len(hidden) and scores.shape[1] >= len(weight)
        assert scores.stride(1) == 1


def score(
    logits: torch.Tensor,
    head: RoughHead,
    hidden: torch.Tensor,
    *,
    sigmas: float = 0.0,
    ids: torch.Tensor | None = None,
    launch: LaunchConfig = LaunchConfig(),
) -> None:
    """Writes each token's rough logit, plus `sigmas` standard deviations of its error.

    With `ids`, only those tokens are read and written.
    """
    num_rows, hidden_size = hidden.shape
    row_bytes = head.codes.shape[1]
    assert hidden.is_contiguous() and hidden_size == len(head.mean)
    assert len(logits) == num_rows and logits.shape[1] >= head.num_tokens and logits.stride(1) == 1
    assert row_bytes % launch.block_bytes == 0 and (ids is None or ids.is_contiguous())

    inputs = hidden.new_empty(num_rows, 2 * row_bytes, dtype=torch.int8)
    terms = hidden.new_empty(num_rows, programs.NUM_TERMS.value, dtype=torch.float32)
    programs.quantise_hidden[(num_rows,)](
        hidden,
        head.mean,
        head.column_scales,
        head.rotation,
        inputs,
        terms,
        float(sigmas),
        HIDDEN_SIZE=hidden_size,
        PADDED_SIZE=2 * row_bytes,
        NUM_BLOCKS=max(triton.next_power_of_2(2 * row_bytes // rough.ROTATION_SIZE), 16),
        num_warps=8,
    )

    num_tokens = head.num_tokens if ids is None else ids.numel()
    block_rows = next((tile for tile in ROW_TILES if tile >= num_rows), ROW_TILES[-1])
    grid = triton.cdiv(num_rows, block_rows), triton.cdiv(num_tokens, launch.block_tokens)
    programs.score_codes[grid](
        head.codes,
        head.steps,
        inputs,
        terms,
        ids,
        logits,
        logits.stride(0),
        num_rows,
        num_tokens,
        ROW_BYTES=row_bytes,
        BLOCK_ROWS=block_rows,
        BLOCK_TOKENS=launch.block_tokens,
        BLOCK_BYTES=launch.block_bytes,
        num_warps=launch.warps,
        num_stages=launch.stages,
    )


def shortlist(
    logits: torch.Tensor, ranking: torch.Tensor, weight: torch.Tensor, hidden: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Writes the exact logit of the best-ranked token of each slice.

    Returns those tokens' ids and logits, [rows, slices]. Where a slice has no token that may be
    chosen, nothing is written and the logit returned is -inf.
    """
    _check_rescoring(logits, ranking, weight, hidden)
    num_tokens, hidden_size = weight.shape
    num_slices = rough.num_slices(num_tokens)
    listed_ids = hidden.new_empty(len(hidden), num_slices, dtype=torch.int64)
    listed_logits = hidden.new_empty(len(hidden), num_slices, dtype=torch.float32)
    programs.rescore_best[num_slices, len(hidden)](
        logits,
        ranking,
        weight,
        hidden,
        listed_ids,
        listed_logits,
        logits.stride(0),
        ranking.stride(0),
        num_tokens,
        HIDDEN_SIZE=hidden_size,
        BLOCK=_slice_block(num_tokens),
        num_warps=4,
    )
    return listed_ids, listed_logits


def widen(
    logits: torch.Tensor,
    ranking: torch.Tensor,
    weight: torch.Tensor,
    hidden: torch.Tensor,
    listed_ids: torch.Tensor,
    cutoff: torch.Tensor,
    doubts: Doubts,
) -> None:
    """Writes the exact logit of every unlisted token that ranks above its row's `cutoff`.

    The other unlisted tokens are lowered by `rough.DEMOTION`.
    """
    _check_rescoring(logits, ranking, weight, hidden)
    assert len(hidden) <= len(doubts.last_call) and listed_ids.is_contiguous()
    num_tokens, hidden_size = weight.shape
    block = _slice_block(num_tokens)
    doubts.num_calls += 1
    programs.rescore_doubtful[rough.num_slices(num_tokens), len(hidden)](
        logits,
        ranking,
        weight,
        hidden,
        listed_ids,
        cutoff,
        doubts.counts,
        doubts.last_call,
        logits.stride(0),
        ranking.stride(0),
        cutoff.stride(0),
        num_tokens,
        doubts.num_calls,
        HIDDEN_SIZE=hidden_size,
        BLOCK=block,
        RUN=min(block, 16),
        num_warps=4,
    )


def follow(hot: HotTokens, logits: torch.Tensor, seen_ids: torch.Tensor, first_id: int) -> None:
    """Moves the hot tokens on by one step of the target.

    `seen_ids` are the tokens that the step read. `first_id` is that of this shard's first token.
    """
    num_tokens = len(hot.heat)
    per_slice, num_slices = hot.ids.shape
    assert logits.shape[1] >= num_tokens and logits.stride(1) == 1 and seen_ids.is_contiguous()
    block = _slice_block(num_tokens)
    programs.update_hot_tokens[(num_slices,)](
        hot.heat,
        hot.ids,
        logits,
        seen_ids,
        logits.stride(0),
        len(logits),
        len(seen_ids),
        first_id,
        num_tokens,
        PER_SLICE=per_slice,
        BLOCK=block,
        KEY_BITS=int((rough.SEEN_HEAT * rough.HEAT_RESOLUTION + 1) * block).bit_length(),
        num_warps=4,
    )
