"""The head's kernels against their reference, and the reference against the full head."""

import copy

import pytest
import torch

from genesis_kernels.head import ops, reference, rough

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16
EPSILON = torch.finfo(DTYPE).eps
# Tokens, hidden size and rows.
SHAPES = [
    (40, 64, 1),
    (700, 320, 2),
    pytest.param((248320, 5120, 4), marks=pytest.mark.gpu),
    pytest.param((49152, 576, 70), marks=pytest.mark.gpu),
]


def draw(num_tokens, hidden_size, num_rows):
    """Returns a head and hidden states with what real ones have: a common row, and outliers."""
    torch.manual_seed(0)
    # Small ones are drawn on the CPU, so that every machine tests the same numbers.
    with torch.device(DEVICE if num_tokens > 10_000 else "cpu"):
        weight = torch.randn(num_tokens, hidden_size) * (0.5 + torch.rand(num_tokens, 1))
        weight += 3 * torch.randn(hidden_size)
        hidden = torch.randn(num_rows, hidden_size)
    weight[:, 3] *= 10
    hidden[:, 7] *= 20
    return (weight / hidden_size**0.5).to(DEVICE, DTYPE), hidden.to(DEVICE, DTYPE)


def blank_logits(weight, hidden):
    """Returns logits with columns of padding."""
    return hidden.new_full((len(hidden), len(weight) + 8), -torch.inf)


def full_logits(weight, hidden):
    return (hidden.float() @ weight.float().T).to(DTYPE)


def shortlisted_logits(kernels, weight, hidden, top_k, bias=0):
    """Returns the logits of the whole method, and its doubts."""
    logits = blank_logits(weight, hidden)
    doubts = rough.Doubts(len(hidden), logits.device)
    kernels.score(logits, rough.quantise(weight), hidden, sigmas=5)
    ids, _ = kernels.shortlist(logits, logits.float() + bias, weight, hidden)
    ranking = logits.float() + bias
    cutoff = ranking.gather(1, ids).topk(top_k).values[:, -1]
    kernels.widen(logits, ranking, weight, hidden, ids, cutoff, doubts)
    return logits, doubts.counts.tolist()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2 * EPSILON, atol=0.02)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("share", [None, 0.4])
def test_rough_logits_match_the_reference(shape, share):
    weight, hidden = draw(*shape)
    head = rough.quantise(weight)
    ids = share and torch.randperm(len(weight), device=DEVICE)[: int(share * len(weight))].int()
    actual, expected = blank_logits(weight, hidden), blank_logits(weight, hidden)
    ops.score(actual, head, hidden, sigmas=2, ids=ids)
    reference.score(expected, head, hidden, sigmas=2, ids=ids)
    assert_close(actual, expected)
    assert actual[0].isfinite().sum() == (len(ids) if share else len(weight))


def test_the_error_has_the_spread_that_the_margin_assumes():
    weight, hidden = draw(4000, 512, 50)
    weight, hidden = weight.float(), hidden.float()
    head = rough.quantise(weight)
    estimate, raised = blank_logits(weight, hidden), blank_logits(weight, hidden)
    reference.score(estimate, head, hidden)
    reference.score(raised, head, hidden, sigmas=1)
    errors = (estimate[:, :4000] - hidden @ weight.T) / (raised - estimate)[:, :4000]
    assert 0.9 < errors.std() < 1.02
    assert errors.mean().abs() < 0.02
    assert errors.abs().max() < 5


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("top_k", [1, 20])
def test_the_best_logits_are_the_full_heads_and_the_rough_ones_lie_far_below(shape, top_k):
    weight, hidden = draw(*shape)
    expected = full_logits(weight, hidden)
    logits, (doubtful_rows, tokens_added) = shortlisted_logits(ops, weight, hidden, top_k)
    logits, padding = logits.split([len(weight), 8], dim=1)
    assert logits.isfinite().all() and padding.isneginf().all()
    is_scored = logits > expected - rough.DEMOTION / 2
    assert_close(logits[is_scored], expected[is_scored])
    assert_close(logits.topk(top_k).values, expected.topk(top_k).values)
    added = is_scored.sum(1) - rough.num_slices(len(weight))
    assert (doubtful_rows, tokens_added) == ((added > 0).sum(), added.sum())
    assert added.max() < len(weight) / 4


@pytest.mark.parametrize("kernels", [ops, reference])
def test_a_mask_and_a_bias_decide_what_is_listed(kernels):
    weight, hidden = draw(700, 64, 1)
    expected = full_logits(weight, hidden)
    bias = torch.full((708,), -torch.inf, device=DEVICE)
    # Three of one slice, so that the shortlist holds fewer tokens than top-k keeps.
    allowed = [5, 5 + 256, 5 + 512, 17]
    bias[allowed] = torch.tensor([0.0, -50.0, 50.0, 0.0], device=DEVICE)
    logits, doubts = shortlisted_logits(kernels, weight, hidden, top_k=4, bias=bias)
    assert_close(logits[:, allowed], expected[:, allowed])
    assert doubts == [1, 2]


def test_the_list_widens_when_the_copy_cannot_tell_the_best_tokens_apart():
    weight, hidden = draw(2560, 256, 1)
    # Ten near twins in one slice, of which the copy rates another than the best the highest.
    twins = torch.arange(9, 2560, 256, device=DEVICE)
    weight, hidden = weight.float(), hidden.float()
    weight[twins] = hidden / hidden.norm() + 0.02 * weight[twins]
    rough_logits = blank_logits(weight, hidden)
    reference.score(rough_logits, rough.quantise(weight), hidden, sigmas=5)
    # Far less than a step of the copy makes its least favoured twin the best.
    best = twins[rough_logits[0, twins].argmin()]
    exact = hidden[0] @ weight.T
    weight[best] += (exact.max() - exact[best] + 0.01) * hidden[0] / hidden.square().sum()
    reference.score(rough_logits, rough.quantise(weight), hidden, sigmas=5)
    assert rough_logits.argmax() != best
    logits, doubts = shortlisted_logits(reference, weight, hidden, top_k=1)
    assert logits.argmax() == best
    assert doubts == [1, 9]


@pytest.mark.parametrize("value", [0.0, torch.nan])
def test_a_padded_row_of_zeros_or_nans_is_never_widened(value):
    weight, hidden = draw(300, 64, 1)
    _, doubts = shortlisted_logits(ops, weight, torch.full_like(hidden, value), top_k=1)
    assert doubts == [0, 0]


@pytest.mark.parametrize("num_tokens", [40, pytest.param(248320, marks=pytest.mark.gpu), 1100])
def test_hot_tokens_match_the_reference(num_tokens):
    torch.manual_seed(0)
    expected = rough.HotTokens(num_tokens, 0.5, torch.device(DEVICE))
    # Whole sixteenths, so that both sum them alike.
    logits = (48 * torch.randn(2, num_tokens, device=DEVICE)).round().div(16).to(DTYPE)
    expected.heat.uniform_(0, 3)
    actual = copy.deepcopy(expected)
    seen_ids = torch.tensor([3, 100, 105, 139, 100 + num_tokens], dtype=torch.int32, device=DEVICE)
    reference.follow(expected, logits, seen_ids, first_id=100)
    ops.follow(actual, logits, seen_ids, first_id=100)
    torch.testing.assert_close(actual.heat, expected.heat, atol=1e-3, rtol=0)
    assert torch.isin(actual.ids, expected.ids).float().mean() > 0.999
    assert len(actual.ids.unique()) == actual.ids.numel()
    assert {0, 5, 39} <= set(actual.ids.flatten().tolist())


def test_hot_tokens_move_to_whichever_ids_the_target_rates():
    hot = rough.HotTokens(4096, 0.25, torch.device(DEVICE))
    nothing_seen = torch.zeros(0, dtype=torch.int32, device=DEVICE)
    for language in (slice(3500, 4000), slice(1500, 2000)):
        wanted = torch.arange(4096, device=DEVICE)[language]
        assert not torch.isin(wanted, hot.ids).any()
        logits = torch.zeros(1, 4096, device=DEVICE)
        logits[:, language] = 8
        reference.follow(hot, logits, nothing_seen, first_id=0)
        assert torch.isin(wanted, hot.ids).all()
