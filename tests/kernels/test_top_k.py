"""The tournament against its reference, and against vLLM's top-k and top-p."""

import pytest
import torch

from genesis_kernels.top_k import reference, tournament

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARIES = [40, 2500, pytest.param(248320, marks=pytest.mark.gpu)]


def draw(num_rows, num_tokens):
    """Returns logits of a padded head. They are as coarse as BF16's, so that many are equal."""
    torch.manual_seed(0)
    logits = (3 * torch.randn(num_rows, num_tokens + 8) - 5).bfloat16().float()
    return logits.to(DEVICE)[:, :num_tokens]


def settings(top_ks, top_ps):
    return torch.tensor(top_ks).to(DEVICE, torch.int32), torch.tensor(top_ps, device=DEVICE)


@pytest.mark.parametrize("num_tokens", VOCABULARIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_best_tokens_come_in_order_with_ties_to_the_lower_id(num_tokens, dtype):
    logits = draw(4, num_tokens).to(dtype)
    logits[1, 10:30] += 20
    logits[2] = -1
    logits[3, :-3] = -torch.inf
    actual, expected = tournament.best_tokens(logits, 12), reference.best_tokens(logits, 12)
    assert all(map(torch.equal, actual, expected))


def test_a_padded_row_of_nans_gives_distinct_tokens_of_the_vocabulary():
    _, ids = tournament.best_tokens(torch.full((1, 300), torch.nan, device=DEVICE), 4)
    assert ids.tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("num_tokens", VOCABULARIES)
def test_each_row_is_cut_by_its_own_settings(num_tokens):
    actual, expected = draw(6, num_tokens), draw(6, num_tokens)
    for logits in (actual, expected):
        # As under a grammar, which may allow fewer tokens than top-k keeps.
        logits[5, 3:] = -torch.inf
    top_k, top_p = settings([20, 20, 1, 7, num_tokens, 20], [1, 0.97, 0.5, 1e-6, 1, 0.99])
    tournament.cut_(actual, top_k, top_p, max_k=20)
    reference.cut_(expected, top_k, top_p, max_k=20)
    assert torch.equal(actual, expected)
    num_kept = actual.isfinite().sum(1).tolist()
    assert num_kept[0] == 20 and 1 < num_kept[1] < 20 and num_kept[2:5] == [1, 1, num_tokens]


@pytest.mark.gpu
@pytest.mark.parametrize("top_k", [1, 20, tournament.MAX_K])
def test_top_k_keeps_the_tokens_that_vllm_keeps_even_among_equals(top_k):
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

    logits = draw(200, 248320)
    top_ks, _ = settings([top_k] * 200, [])
    expected = apply_top_k_top_p(logits.clone(), top_ks, None)
    tournament.cut_(logits, top_ks, None, top_k)
    assert torch.equal(logits, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("top_p", [0.5, 0.95])
def test_top_p_keeps_the_tokens_that_vllm_keeps(top_p):
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

    torch.manual_seed(0)
    logits = 4 * torch.randn(200, 248320, device=DEVICE)
    top_ks, top_ps = settings([20] * 200, [top_p] * 200)
    expected = apply_top_k_top_p(logits.clone(), top_ks, top_ps)
    tournament.cut_(logits, top_ks, top_ps, 20)
    assert torch.equal(logits, expected)
