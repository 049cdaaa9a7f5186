"""When the cheap heads go on a loaded model, and when they leave it to stock."""

import copy
from types import SimpleNamespace

import pytest
import torch

from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import applicability, hooks
from genesis_lab.patches.layers import _memory
from genesis_lab.patches.layers.heads import _worker
from genesis_lab.patches.layers.heads._copies import find_head
from genesis_lab.patches.layers.heads._worker import CheapHeads
from tests.patches.layers.engagement_checks import assert_engages

GIB = 2**30


@pytest.fixture
def runner(load_model, monkeypatch):
    """As much of a model runner as attaching reads. The drafter shares the target's head."""
    monkeypatch.setattr(_worker, "why_sampler_reads_all_logits", lambda _: None)
    model, vllm_config = load_model()
    drafter, _ = load_model()
    drafter.lm_head = model.lm_head
    # These hooks are on instances that end with the test, and some tests take them off.
    monkeypatch.delattr(hooks, "setattr")
    return SimpleNamespace(
        vllm_config=vllm_config,
        device=model.lm_head.weight.device,
        sampler=object(),
        lora_config=None,
        max_num_reqs=2,
        decode_query_len=4,
        model_state=SimpleNamespace(compute_sample_logits=model.compute_logits),
        get_model=lambda: model,
        get_draft_model=lambda: drafter,
    )


@pytest.fixture
def attach(runner, monkeypatch):
    def attach_patches(patches="GL4,GL5", **variables):
        monkeypatch.setenv("GENESIS_PATCHES", patches)
        heads = CheapHeads()
        heads.settings = resolve({"GENESIS_PATCHES": patches} | variables).settings
        with torch.no_grad():
            heads.attach(runner)
        return heads

    return attach_patches


def draft_logits(runner):
    torch.manual_seed(0)
    return runner.get_draft_model().compute_logits(torch.randn(3, 512).half().to(runner.device))


def test_both_heads_share_one_copy_of_about_a_quarter_of_the_size(runner, attach):
    heads = attach()
    head = find_head(runner.get_model())
    assert heads.reasons == {"GL4": None, "GL5": None}
    assert heads.copies.nbytes == heads.copies.get(head).nbytes
    assert heads.copies.get(head).codes.nbytes == head.weight.nbytes // 4


def test_stepping_aside_gives_stocks_head_back_and_says_so(runner, attach, monkeypatch):
    monkeypatch.setattr(applicability, "_receipt_fields", {})
    heads = attach()
    with assert_engages({"GL4"}):
        draft_logits(runner)
    copy_bytes = heads.copies.nbytes
    assert heads.step_aside() == copy_bytes
    with assert_engages(set()):
        assert draft_logits(runner).isfinite().all()
    assert heads.copies.nbytes == 0
    checks = applicability.receipt_fields()["checks"]
    assert checks["GL4"] == checks["GL5"] == {"applies": False, "reason": _worker.NO_ROOM}


def test_a_patch_that_was_listed_by_its_id_does_not_step_aside(attach):
    assert not attach("recommended,GL5").may_step_aside()


def test_the_copy_follows_replaced_weights(runner, attach):
    heads = attach()
    head = find_head(runner.get_model())
    before = copy.deepcopy(heads.copies.get(head))
    head.weight.mul_(-2)
    heads.copies.refresh()
    torch.testing.assert_close(heads.copies.get(head).mean, -2 * before.mean)


def quantise_head(runner):
    runner.get_model().lm_head.quant_method = object()


def add_lora(runner):
    runner.lora_config = object()


def allow_sleep(runner):
    runner.vllm_config.model_config.enable_sleep_mode = True


def add_bias(runner):
    runner.get_model().lm_head.bias = torch.nn.Parameter(torch.zeros(64))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (quantise_head, "quantised already"),
        (add_lora, "LoRA"),
        (allow_sleep, "sleep mode"),
        (add_bias, "a bias"),
    ],
)
def test_a_head_that_does_not_suit_is_left_to_stock_with_the_reason(runner, attach, change, reason):
    change(runner)
    heads = attach()
    assert reason in heads.reasons["GL4"] and reason in heads.reasons["GL5"]
    assert heads.target is None and heads.copies.nbytes == 0


def test_without_pinned_memory_the_head_stays_where_it_is(attach, monkeypatch):
    warnings = []
    monkeypatch.setattr(_worker, "is_uva_available", lambda: False)
    monkeypatch.setattr(_worker.logger, "warning", lambda text, *args: warnings.append(text % args))
    heads = attach(GENESIS_GL5_HEAD_ON_HOST="1")
    assert heads.reasons["GL5"] is None and not heads.target.is_on_host
    assert "pinned host memory" in warnings[0]


def test_a_head_that_is_read_in_parts_gives_the_same_logits(runner, attach, monkeypatch):
    from genesis_lab.patches.layers.heads import _target

    monkeypatch.setattr(_target, "STAGED_ROWS", 24)
    hidden = torch.randn(3, 512).half().to(runner.device)
    expected = runner.get_model().compute_logits(hidden)
    attach().target.is_on_host = True
    torch.testing.assert_close(runner.get_model().compute_logits(hidden), expected)


def test_a_model_that_suppresses_tokens_has_them_masked_before_the_cut(runner, attach):
    assert not attach().target.model_reorders_tokens
    model = runner.get_model()
    find_head(model).restore_stock()
    suppressed = torch.tensor([7], device=runner.device)
    runner.model_state.compute_sample_logits = lambda hidden: model.compute_logits(
        hidden
    ).index_fill_(1, suppressed, -torch.inf)
    assert attach().target.model_reorders_tokens


def test_the_estimate_of_spare_memory_is_low_but_leaves_the_27b_its_copy(monkeypatch):
    # From the boot of data/cliff-27b-recommended, which needed 77 of its 90 blocks.
    provisional, final = 7.21 * GIB, 4.71 * GIB
    needed = final * 77 / 90
    monkeypatch.setattr(_memory, "needed_cache_bytes", lambda _: needed)
    worker = SimpleNamespace(
        cache_config=SimpleNamespace(kv_cache_memory_bytes=None, enable_extensible_kv_cache=True),
        compilation_config=SimpleNamespace(cudagraph_mode=True),
        scheduler_config=SimpleNamespace(max_num_seqs=1),
        peak_activation_memory=0.46 * GIB,
        cudagraph_memory_estimate=0,
        init_snapshot=SimpleNamespace(free_memory=22.6 * GIB),
        requested_memory=23.16 * GIB,
    )
    assert 0 < _memory.spare_bytes(worker, provisional) < final - needed
    worker.cache_config.enable_extensible_kv_cache = False
    assert _memory.spare_bytes(worker, provisional) == provisional - needed
