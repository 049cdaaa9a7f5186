"""GL8 beside DFlash and Gemma's MTP, in real servers. Each one's prefill is its reference."""

import json

import pytest

from genesis_lab.server import synthetic
from tests.patches.speculation.context import serving
from tests.patches.speculation.context.serving import counting, edited, text

pytestmark = [pytest.mark.boot, pytest.mark.slow]


def dflash_without_async_scheduling(_):
    speculation = {"method": "dflash", "model": synthetic.TINY_DFLASH, "num_speculative_tokens": 7}
    engine = {"speculative_config": speculation, "async_scheduling": False}
    return serving.spec(synthetic.TINY_HYBRID, serving.HYBRID | engine, "GL8")


def gemma_mtp(folder):
    target = synthetic.MODELS[synthetic.TINY_GEMMA]
    layers = {"num_hidden_layers": 2, "layer_types": target["layer_types"][:2]}
    config = {
        "architectures": ["Gemma4AssistantForCausalLM"],
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": target["hidden_size"],
        "text_config": target | layers | {"vocab_size_per_layer_input": 0},
    }
    (folder / "config.json").write_text(json.dumps(config))
    speculation = {"method": "mtp", "model": str(folder), "num_speculative_tokens": 3}
    speculation["draft_load_config"] = {"load_format": "dummy"}
    engine = serving.ENGINE | {"speculative_config": speculation}
    return serving.spec(synthetic.TINY_GEMMA, engine, "GL8")


@pytest.mark.parametrize("make_spec", [dflash_without_async_scheduling, gemma_mtp])
def test_an_edited_copy_takes_few_steps_and_has_the_prefills_scores(make_spec, tmp_path):
    prompt = text(200)
    answer = edited(prompt)
    with serving.served(tmp_path, ours=make_spec(tmp_path)) as servers:
        with counting(servers["ours"]) as counts:
            actual = serving.logprobs(servers["ours"], prompt, answer)
        serving.assert_prefill_agrees(servers["ours"], actual, prompt, answer)
    assert counts["drafts_total"] < len(answer) / 4
