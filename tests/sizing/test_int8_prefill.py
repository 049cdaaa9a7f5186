"""What `fit` counts for GL7."""

from dataclasses import replace

import pytest
import torch

from genesis_kernels.int8 import ops, sizes
from genesis_lab.patches.layers.int8._work import random_weight
from genesis_lab.server import synthetic
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import int8_prefill, prediction
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.fit import HEAD_COPY, INT8_PREFILL, LIKELY, fit_on_gpu
from scripts import recorded
from tests.sizing.test_cheap_heads import LENGTH, SPEC

FAST = replace(SPEC, patches=("fast",))
MIB = 2**20


def needed_mib(model, patches=("fast",), bits=None, **engine):
    deployment = Deployment.from_spec(ServerSpec(model, engine, patches=patches))
    return int8_prefill.needed_bytes(deployment, bits) / MIB


def test_a_layer_keeps_what_is_counted():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = ops.Int8Layer(random_weight(64, 256, torch.float16, device))
    kept = (tensor for tensor in vars(layer).values() if isinstance(tensor, torch.Tensor))
    assert sum(tensor.nbytes for tensor in kept) == sizes.kept_bytes(64, 256)


def test_only_int4_weights_under_fast_need_any():
    assert needed_mib(synthetic.SHAPE_27B, ("recommended",)) == 0
    assert needed_mib(synthetic.SHAPE_35B) == needed_mib(synthetic.SHAPE_35B, bits=8) == 0
    assert needed_mib(synthetic.SHAPE_35B, bits=4) == needed_mib(synthetic.SHAPE_35B_INT4) > 0


def test_the_scratch_grows_by_a_byte_for_each_input_of_the_widest_layer():
    short, long = (needed_mib(synthetic.SHAPE_27B, max_num_batched_tokens=n) for n in (2048, 4096))
    assert long - short == pytest.approx(2048 * 17408 / MIB)


def test_the_recorded_boot_ran_it_and_had_at_least_the_predicted_cache():
    result = recorded.cliff("cliff-27b-fast").trials[0].result
    fit = fit_on_gpu(FAST)
    assert result["engaged"]["GL7"] > result["engaged_at_boot"]["GL7"]
    assert INT8_PREFILL in fit.breakdown(LIKELY, LENGTH)
    assert 0.9 < fit.blocks(LIKELY, LENGTH) / result["figures"]["blocks"] <= 1


def test_it_steps_aside_before_the_head_does_and_never_costs_context():
    kept = set()
    for card_gib in (tenths / 10 for tenths in range(224, 234)):
        fast, recommended = (fit_on_gpu(replace(s, card_gib=card_gib)) for s in (FAST, SPEC))
        assert fast.longest_safe(LIKELY) == recommended.longest_safe(LIKELY)
        parts = fast.breakdown(LIKELY, LENGTH)
        assert (HEAD_COPY in parts) == (HEAD_COPY in recommended.breakdown(LIKELY, LENGTH))
        kept.add((HEAD_COPY in parts, INT8_PREFILL in parts))
    assert {(True, True), (True, False)} <= kept


def test_a_part_that_steps_aside_in_the_heavy_case_has_an_interval_from_zero():
    head = prediction.predict(fit_on_gpu(FAST))["memory_gib"][HEAD_COPY]
    assert head["low"] == 0 < head["likely"]
