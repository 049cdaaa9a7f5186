"""The lookup in plain torch."""

import torch

from genesis_kernels.lookup import rules


def look_up(
    text: torch.Tensor, anchor: tuple[int, int], num_drafts: int
) -> tuple[list[int], int, tuple[int, int]]:
    """Returns one request's drafts, their match if it is good or else 0, and the new anchor.

    An anchor is a place, and the text's length when it was found. (0, 0) is none.
    """
    length = len(text)
    places = torch.arange(length)
    matches = torch.zeros_like(places)
    for back in range(1, min(rules.MAX_MATCH, length) + 1):
        is_equal = (places >= back) & (text[places - back] == text[-back])
        matches += is_equal & (matches == back - 1)

    anchor_place, anchor_length = anchor
    written = length - anchor_length
    expected = anchor_place + written
    is_near = (places >= anchor_place) & (places <= expected + rules.MAX_DELETED)
    is_near &= anchor_length > 0 and written <= rules.MAX_INSERTED
    scores = matches + rules.NEAR_BONUS * is_near

    def rank(place: int) -> tuple[int, float, int]:
        distance = abs(place - expected) if is_near[place] else float("inf")
        return int(scores[place]), -distance, place

    is_candidate = (matches > 0) | (is_near & (places == expected)) | (places == length - 1)
    place = max(places[is_candidate].tolist(), key=rank)
    is_good = bool(scores[place] >= rules.GOOD_SCORE)
    if is_good and (is_near[place] or matches[place] >= rules.ANCHOR_MATCH):
        anchor = place, length
    drafts = text[place:].repeat(num_drafts)[:num_drafts]
    return drafts.tolist(), int(matches[place]) if is_good else 0, anchor
