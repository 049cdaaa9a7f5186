"""What `fit` counts for GL8 and GL13, against recorded boots."""

import itertools
import math
from dataclasses import replace

import pytest
import torch

from genesis_kernels.gdn.pages import note_dtypes, note_shapes
from genesis_lab.server import synthetic
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import context_drafts
from genesis_lab.sizing.fit import LIKELY, LONG_BLOCKS, fit_on_gpu
from scripts import recorded
from tests.sizing.configs import HYBRID, MTP, make_deployment

STEPS, _ = recorded.benchmark("context-step")
BOOTS, CARD = recorded.benchmark("context-memory")


def cache_tokens(fit):
    length = fit.deployment.max_model_len
    return fit.layout.reported_tokens(fit.blocks(LIKELY, length), length)


def test_the_notes_are_as_large_as_the_kernels():
    states = context_drafts.gdn_states(make_deployment(HYBRID))
    parts = zip(note_shapes(16, (48, 128, 128), 16), note_dtypes(torch.bfloat16), strict=True)
    expected = sum(math.prod(shape) * dtype.itemsize for shape, dtype in parts)
    assert states.page_bytes(15, True) - states.page_bytes(15, False) == expected


@pytest.mark.parametrize("boot", list(STEPS.itertuples()), ids=STEPS.arm)
def test_a_cache_of_a_given_size_holds_the_recorded_tokens(boot):
    spec = ServerSpec(boot.model, boot.engine, patches=tuple(boot.patches))
    assert cache_tokens(fit_on_gpu(spec, 80)) == boot.cache_tokens


@pytest.mark.parametrize("boot", list(BOOTS.itertuples()), ids=BOOTS.arm)
def test_a_cache_that_vllm_sizes_is_predicted(boot):
    # The recorded utilisation is the emulated card's share of the real one.
    engine = boot.engine | {"gpu_memory_utilization": 1.0}
    spec = ServerSpec(boot.model, engine, boot.env, ("recommended",), card_gib=CARD["card_gib"])
    fit = fit_on_gpu(spec)
    assert fit.layout.block_tokens == boot.block_tokens
    assert cache_tokens(fit) == pytest.approx(boot.cache_tokens, rel=0.05)
    assert (LONG_BLOCKS in fit.breakdown(LIKELY, 32768)) == boot.arm.endswith(", with")


@pytest.mark.parametrize("cache", ["auto", "int8_per_token_head", "turboquant_3bit_nc"])
def test_under_a_preset_they_never_cost_context(cache):
    for state, prefix_caching, depth in itertools.product(
        ("auto", "float16"), (True, False), (1, 2, 3, 4)
    ):
        engine = {
            "kv_cache_dtype": cache,
            "mamba_ssm_cache_dtype": state,
            "enable_prefix_caching": prefix_caching,
            "max_num_seqs": 1,
            "speculative_config": MTP | {"num_speculative_tokens": depth},
        }
        ours = ServerSpec(synthetic.SHAPE_27B, engine, patches=("recommended",))
        without = replace(ours, env={"GENESIS_DISABLE_GL13": "1"})
        before, after = (fit_on_gpu(spec, 21).longest_boot(LIKELY) for spec in (without, ours))
        assert after >= before > 0, engine
