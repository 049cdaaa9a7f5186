"""The lookup against its reference, and on the edits that it is meant to follow."""

import random

import pytest
import torch

from genesis_kernels.lookup import reference, rules
from genesis_kernels.lookup.search import BLOCK_PLACES, Lookup

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NUM_DRAFTS = 15
VOCAB_SIZE = 1000
FILE = random.Random(0).sample(range(VOCAB_SIZE), 300)


def look_up(lookup, texts, slots=(0,)):
    """Returns the drafts and the match of each text."""
    table = torch.zeros(len(lookup.anchors), max(map(len, texts)), dtype=torch.int32)
    lengths = torch.zeros(len(table), dtype=torch.int32)
    for slot, text in zip(slots, texts, strict=True):
        table[slot, : len(text)] = torch.tensor(text)
        lengths[slot] = len(text)
    requests = torch.tensor(slots, device=DEVICE)
    lookup(table.to(DEVICE), lengths.to(DEVICE), requests, table.shape[1])
    assert torch.equal(lookup.is_good[:, 0], lookup.matches > 0)
    return list(zip(lookup.drafts.tolist(), lookup.matches.tolist(), strict=True))[: len(texts)]


@pytest.fixture
def lookup():
    return Lookup(3, NUM_DRAFTS, VOCAB_SIZE, torch.device(DEVICE))


@pytest.mark.parametrize("alphabet", [2, 5, VOCAB_SIZE])
@pytest.mark.parametrize(
    "length", [1, 40, 2 * BLOCK_PLACES + 7, pytest.param(300_000, marks=pytest.mark.gpu)]
)
def test_growing_texts_match_the_reference(lookup, alphabet, length):
    rng = random.Random(length)
    texts = [rng.choices(range(alphabet), k=size) for size in (length, 1 + length // 3)]
    anchors = [(0, 0), (0, 0)]
    for _ in range(8):
        found = look_up(lookup, texts, slots=(2, 0))
        for row, text in enumerate(texts):
            *expected, anchors[row] = reference.look_up(
                torch.tensor(text), anchors[row], NUM_DRAFTS
            )
            assert list(found[row]) == expected
            start = rng.randrange(len(text))
            text += rng.choice([expected[0][:9], text[start : start + 20], [0], expected[0]])
        assert lookup.anchors[[2, 0]].tolist() == [list(anchor) for anchor in anchors]


def test_a_copy_goes_on_from_its_source(lookup):
    assert look_up(lookup, [FILE + FILE[:50]]) == [(FILE[50:65], rules.MAX_MATCH)]


def test_a_short_match_is_not_good_but_still_gives_drafts(lookup):
    assert look_up(lookup, [FILE + FILE[40:43]]) == [(FILE[43:58], 0)]


def test_a_loop_is_continued_past_the_end_of_the_text(lookup):
    [(drafts, _)] = look_up(lookup, [FILE + [7, 8, 9] * 5])
    assert drafts == [7, 8, 9] * 5


@pytest.mark.parametrize(
    ("edit", "resumed"), [([1], 51), ([], 90), ([1] * 40, 50)], ids=["change", "delete", "insert"]
)
def test_three_tokens_find_the_place_after_an_edit(lookup, edit, resumed):
    # A later and longer match elsewhere must not win.
    decoy = [*edit[-1:], *FILE[resumed : resumed + 3], 2]
    before = FILE + decoy + FILE[:50]
    look_up(lookup, [before])
    [(drafts, match)] = look_up(lookup, [before + edit + FILE[resumed : resumed + 3]])
    assert drafts == FILE[resumed + 3 :][:NUM_DRAFTS] and match == 3


def test_a_replaced_token_is_stepped_over_at_once(lookup):
    look_up(lookup, [FILE + FILE[:50]])
    unseen = next(token for token in range(VOCAB_SIZE) if token not in FILE)
    assert look_up(lookup, [[*FILE, *FILE[:50], unseen]]) == [(FILE[51:66], 0)]


def test_an_id_outside_the_vocabulary_is_never_drafted(lookup):
    [(drafts, _)] = look_up(lookup, [[*FILE[:20], VOCAB_SIZE, -5, *FILE[:20]]])
    assert drafts[:3] == [0, 0, FILE[0]]
