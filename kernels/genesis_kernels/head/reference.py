"""The functions of `ops` in plain torch. A server on a CPU runs these."""

import torch
from torch.nn.functional import pad

from genesis_kernels.head.rough import (
    COOLING,
    DEMOTION,
    HEAT_RESOLUTION,
    MID_CODE,
    SEEN_HEAT,
    Doubts,
    HotTokens,
    RoughHead,
    num_slices,
)


def _by_slice(values: torch.Tensor, fill: float) -> torch.Tensor:
    """Returns [..., tokens] as [..., tokens per slice, slices]."""
    slices = num_slices(values.shape[-1])
    return pad(values, (0, -values.shape[-1] % slices), value=fill).unflatten(-1, (-1, slices))


def _rescore(
    logits: torch.Tensor, weight: torch.Tensor, hidden: torch.Tensor, chosen: torch.Tensor
) -> None:
    for row_logits, state, is_chosen in zip(logits, hidden, chosen, strict=True):
        ids = is_chosen.nonzero().flatten()
        row_logits[ids] = (weight[ids].float() @ state.float()).to(logits.dtype)


def score(
    logits: torch.Tensor,
    head: RoughHead,
    hidden: torch.Tensor,
    *,
    sigmas: float = 0.0,
    ids: torch.Tensor | None = None,
) -> None:
    scaled = hidden.float() * head.column_scales
    largest = scaled.abs().amax(1, keepdim=True).clamp(min=1e-30)
    rotated = largest * head.rotate((scaled / largest).half().float())
    input_step = rotated.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
    inputs = torch.floor(rotated / input_step + 0.5) * input_step
    input_variance = rotated.shape[1] * (MID_CODE * input_step) ** 2
    sigma = torch.sqrt((rotated.square().sum(1, keepdim=True) + input_variance) / 12)

    tokens = slice(head.num_tokens) if ids is None else ids.flatten().long()
    low_inputs, high_inputs = inputs.chunk(2, dim=1)
    products = [
        low_inputs @ (codes & 15).float().T + high_inputs @ (codes >> 4).float().T
        # In chunks that stay in a CPU's cache.
        for codes in head.codes[tokens].split(1024)
    ]
    centred = torch.cat(products, dim=1) - MID_CODE * inputs.sum(1, keepdim=True)
    offset = hidden.float() @ head.mean[:, None]
    logits[:, tokens] = ((centred + sigmas * sigma) * head.steps[tokens] + offset).to(logits.dtype)


def shortlist(
    logits: torch.Tensor, ranking: torch.Tensor, weight: torch.Tensor, hidden: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    num_tokens = len(weight)
    slices = num_slices(num_tokens)
    ranks = ranking[:, :num_tokens].float()
    best_ranks, places = _by_slice(ranks.masked_fill(ranks.isnan(), -torch.inf), -torch.inf).max(1)
    ids = places * slices + torch.arange(slices, device=logits.device)
    is_allowed = best_ranks > -torch.inf
    chosen = torch.zeros_like(ranks, dtype=torch.bool).scatter_(1, ids, is_allowed)
    _rescore(logits, weight, hidden, chosen)
    return ids, logits.gather(1, ids).float().masked_fill(~is_allowed, -torch.inf)


def widen(
    logits: torch.Tensor,
    ranking: torch.Tensor,
    weight: torch.Tensor,
    hidden: torch.Tensor,
    listed_ids: torch.Tensor,
    cutoff: torch.Tensor,
    doubts: Doubts,
) -> None:
    num_tokens = len(weight)
    above = ranking[:, :num_tokens].float() > cutoff[:, None]
    listed = torch.zeros_like(above).scatter_(1, listed_ids, True)
    doubtful = above & ~listed
    logits[:, :num_tokens] -= DEMOTION * ~listed
    _rescore(logits, weight, hidden, doubtful)
    doubts.counts += torch.stack([doubtful.any(1).sum(), doubtful.sum()])


def follow(hot: HotTokens, logits: torch.Tensor, seen_ids: torch.Tensor, first_id: int) -> None:
    num_tokens = len(hot.heat)
    per_slice, slices = hot.ids.shape
    seen = seen_ids.long() - first_id
    hot.heat[seen[(seen >= 0) & (seen < num_tokens)]] = SEEN_HEAT

    ratings = _by_slice(logits[:, :num_tokens].float(), torch.nan)
    surplus = (ratings - ratings.nanmean(1, keepdim=True)).flatten(1)[:, :num_tokens]
    surplus = surplus.nan_to_num(0).amax(0)
    hot.heat.copy_(torch.maximum(hot.heat - COOLING, surplus).clamp(0, SEEN_HEAT))

    levels = _by_slice((hot.heat * HEAT_RESOLUTION).floor(), -1)
    places = levels.argsort(dim=0, descending=True, stable=True)[:per_slice].sort(0).values
    hot.ids.copy_(places * slices + torch.arange(slices, device=logits.device))
