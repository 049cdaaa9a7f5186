"""What `fit` counts for GL4, GL5 and GL6, against a recorded run and the real tensors."""

from dataclasses import replace

import pytest
import torch

from genesis_kernels.head import rough
from genesis_lab.server import log_stats
from genesis_lab.server.command import GIB
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import cheap_heads, weights
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.fit import HEAD_COPY, LIKELY, fit_on_gpu
from scripts import recorded
from tests.sizing.configs import DENSE, HYBRID, MTP, make_deployment


def as_recorded(run):
    """Returns the run's server, whose `recommended` had a GDN state for each draft."""
    spec = run.experiment.servers["recommended"]
    return replace(spec, env=spec.env | {"GENESIS_DISABLE_GL13": "1"})


FULL_CONTEXT = recorded.cliff("cliff-27b-recommended")
SPEC = as_recorded(FULL_CONTEXT)
LENGTH = SPEC.engine["max_model_len"]


@pytest.mark.parametrize("hidden_size", [5120, 576])
def test_the_copy_is_as_large_as_the_real_one(hidden_size):
    copy = rough.quantise(torch.empty(248320, hidden_size, device="meta"))
    deployment = make_deployment(
        DENSE | {"hidden_size": hidden_size, "vocab_size": 248320}, ("GL5",)
    )
    assert cheap_heads.copy_bytes(deployment) == pytest.approx(copy.nbytes, rel=1e-3)


def test_a_shared_head_has_one_copy_and_lora_none():
    one = cheap_heads.copy_bytes(make_deployment(HYBRID, ("GL5",)))
    both = make_deployment(HYBRID, ("GL4", "GL5"), speculative_config=MTP)
    assert cheap_heads.copy_bytes(both) == one > 0
    assert cheap_heads.copy_bytes(make_deployment(HYBRID, ("GL4",))) == 0
    assert cheap_heads.copy_bytes(make_deployment(HYBRID, ("GL5",), enable_lora=True)) == 0


def test_the_recorded_boot_has_the_predicted_cache():
    fit = fit_on_gpu(SPEC)
    assert HEAD_COPY in fit.breakdown(LIKELY, LENGTH)
    measured = FULL_CONTEXT.trials[0].result["figures"]["blocks"]
    assert fit.blocks(LIKELY, LENGTH) == pytest.approx(measured, rel=0.06)


def test_on_a_tight_card_the_copy_steps_aside_unless_it_was_listed():
    run = recorded.cliff("cliff-27b-tight")
    assert run.trials[0].outcome == "ok" and run.trials[0].result["engaged"]["GL5"] == 0
    tight = as_recorded(run)
    assert fit_on_gpu(tight).boots(LIKELY, LENGTH)
    assert HEAD_COPY not in fit_on_gpu(tight).breakdown(LIKELY, LENGTH)
    assert not fit_on_gpu(replace(tight, patches=("recommended", "GL5"))).boots(LIKELY, LENGTH)


@pytest.mark.parametrize(("patches", "stays"), [(("GL4", "GL5"), False), (("GL5",), True)])
def test_the_head_leaves_the_gpu_unless_a_drafter_reads_all_of_it(patches, stays):
    env = {"GENESIS_GL5_HEAD_ON_HOST": "1"}
    deployment = Deployment(ServerSpec("model", {"speculative_config": MTP}, env, patches), HYBRID)
    assert (weights.HEAD in weights.bytes_by_part(deployment)) == stays


def test_gl6_saves_what_it_saved_in_the_recorded_dflash2_boots():
    results, _ = recorded.benchmark("decode-speed")
    counted, loaded = [], []
    for arm in results[results["arm"].str.startswith("DFlash2")].itertuples():
        patches = ("GL1", "GL6") if arm.patches else ()
        deployment = Deployment.from_spec(ServerSpec(arm.model, arm.engine, patches=patches))
        counted.append(sum(weights.bytes_by_part(deployment).values()) / GIB)
        loaded.append(arm.weights_gib)
    assert counted[0] - counted[1] == pytest.approx(loaded[0] - loaded[1], abs=0.15)


def test_a_log_says_what_the_heads_took_and_gave_back():
    line = "INFO genesis-lab: the cheap heads changed the weights by {} GiB, in 0.3 s.\n"
    assert log_stats.head_change_gib(line.format("+0.59")) == 0.59
    assert log_stats.head_change_gib(line.format("+0.59") + line.format("-0.59")) == 0
