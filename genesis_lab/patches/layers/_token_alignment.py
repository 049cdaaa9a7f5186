"""Groups tokens by expert on the host, for the tuner's inputs."""

import math
from typing import NamedTuple

import torch


class TokenAlignment(NamedTuple):
    """The (token, expert) pairs in whole tiles of one expert each, as vLLM's kernel takes them."""

    # None where the pairs are not grouped.
    sorted_token_ids: torch.Tensor | None
    expert_ids: torch.Tensor
    num_tokens_post_padded: torch.Tensor


def align(topk_ids: torch.Tensor, tile_rows: int, num_experts: int, device: str) -> TokenAlignment:
    """Sorts the (token, expert) pairs by expert, and pads each expert's to whole tiles."""
    flat_ids = topk_ids.flatten()
    num_pairs = len(flat_ids)
    sorted_pairs: list[int] = []
    tile_experts: list[int] = []
    for expert in flat_ids.unique().tolist():
        pairs = (flat_ids == expert).nonzero().flatten().tolist()
        num_tiles = math.ceil(len(pairs) / tile_rows)
        padding = [num_pairs] * (num_tiles * tile_rows - len(pairs))
        sorted_pairs += pairs + padding
        tile_experts += [expert] * num_tiles

    def on_device(values: list[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32).to(device)

    num_padded = on_device([len(sorted_pairs)])
    # vLLM does not group a batch that uses under a quarter of the experts.
    if 4 * num_pairs <= num_experts:
        return TokenAlignment(None, on_device(flat_ids.tolist()), num_padded)
    return TokenAlignment(on_device(sorted_pairs), on_device(tile_experts), num_padded)
