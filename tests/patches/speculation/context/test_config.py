"""Where GL8 widens vLLM's config, and why it leaves the others alone. `fit` must agree."""

import pytest

from genesis_lab.patches.speculation import one_state
from genesis_lab.patches.speculation.context import _config
from genesis_lab.server import synthetic
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import context_drafts
from genesis_lab.sizing.deployment import Deployment

QWEN, MIXTURE, DENSE = synthetic.SHAPE_27B, synthetic.SHAPE_35B_INT4, synthetic.TINY
HALF_STATE = {"mamba_ssm_cache_dtype": "float16"}


def mtp(depth=3, **more):
    return {"speculative_config": {"method": "mtp", "num_speculative_tokens": depth} | more}


def draft_model():
    drafter = {"method": "draft_model", "model": str(synthetic.folder(DENSE))}
    return {"speculative_config": drafter | {"num_speculative_tokens": 3}}


@pytest.fixture
def decide(switch_on, monkeypatch):
    """Returns the longest block of a server on a GPU, and why GL8 leaves it alone."""
    from vllm.engine.arg_utils import EngineArgs

    switch_on("GL8")
    for module in (_config, one_state):
        monkeypatch.setattr(module, "why_not_on_this_device", lambda: None)

    def longest_and_reason(patches, model, engine):
        monkeypatch.setenv("GENESIS_PATCHES", patches)
        predicted = context_drafts.longest_block(
            Deployment.from_spec(ServerSpec(model, engine, patches=(patches,)))
        )
        options = {"max_model_len": 4096, "enable_prefix_caching": True} | engine
        config = EngineArgs(str(synthetic.folder(model)), **options).create_engine_config()
        assert config.num_speculative_tokens == predicted
        return predicted, _config.inapplicable_reason(config)

    return longest_and_reason


@pytest.mark.parametrize(
    "engine",
    [mtp(2), mtp(4) | HALF_STATE, mtp(3) | HALF_STATE | {"enable_prefix_caching": False}],
)
def test_a_preset_runs_it_where_one_state_frees_its_memory(decide, engine):
    assert decide("recommended", QWEN, engine) == (15, None)


@pytest.mark.parametrize(
    ("model", "make_engine", "cause", "longest"),
    [
        (QWEN, lambda: mtp(1), "memory", 15),
        (QWEN, lambda: mtp(3) | HALF_STATE, "memory", 15),
        (MIXTURE, mtp, "mixture", 15),
        (DENSE, draft_model, "memory", 31),
    ],
)
def test_elsewhere_it_runs_only_if_it_is_listed(decide, model, make_engine, cause, longest):
    depth, reason = decide("recommended", model, make_engine())
    assert depth <= 3 and cause in reason and "list GL8" in reason
    assert decide("GL8", model, make_engine()) == (longest, None)


@pytest.mark.parametrize(
    ("engine", "depth", "cause"),
    [
        ({}, 0, "speculation is off"),
        (mtp(method="ngram"), 3, "drafts come from neither"),
        (mtp(rejection_sample_method="synthetic", synthetic_acceptance_length=3), 3, "synthetic"),
        (mtp(15), 15, "already proposes 15"),
        (mtp(16), 16, "GL13 does not apply"),
    ],
)
def test_what_it_cannot_serve_keeps_its_config(decide, engine, depth, cause):
    longest, reason = decide("GL8", QWEN, engine)
    assert longest == depth and cause in reason
