import math

import pytest
from safetensors import safe_open

from genesis_lab.errors import InputError
from genesis_lab.server import synthetic
from genesis_lab.sizing import weights
from genesis_lab.sizing.quantisation import bits_by_layer
from tests.sizing.configs import DENSE, EXPERTS, HYBRID, MTP, TOWER, deployed

UP, QUERY = "layers.3.mlp.up_proj", "layers.3.self_attn.q_proj"


@pytest.mark.parametrize("name", [synthetic.TINY, synthetic.TINY_HYBRID])
def test_the_count_is_that_of_a_real_checkpoint(name):
    with safe_open(synthetic.folder(name) / "model.safetensors", "numpy") as file:
        real = sum(2 * math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118
    assert sum(weights.by_part(deployed(synthetic.MODELS[name])).values()) == pytest.approx(
        real, 5e-3
    )


def test_the_35b_shape_has_35_billion_weights():
    assert sum(weights.by_part(deployed(EXPERTS)).values()) / 2 == pytest.approx(35e9, 0.02)


@pytest.mark.parametrize(
    ("config", "more", "parts"),
    [
        (HYBRID, {"speculative_config": MTP}, {"embedding table", "output head", "drafter"}),
        (HYBRID, {"patches": ("GL1",)}, {"output head"}),
        (DENSE | {"tie_word_embeddings": True}, {"patches": ("GL1",)}, {"embedding table"}),
        (DENSE | {"vision_config": TOWER}, {"patches": ("GL1",)}, {"output head", "vision tower"}),
        (
            DENSE | {"vision_config": TOWER},
            {"language_model_only": True, "draft_config": DENSE},
            {"embedding table", "output head", "drafter"},
        ),
    ],
)
def test_which_parts_the_gpu_holds(config, more, parts):
    assert set(weights.by_part(deployed(config, **more))) == {"layers", *parts}


def group(bits, targets, **more):
    return {"weights": {"num_bits": bits, **more}, "targets": targets}


@pytest.mark.parametrize(
    ("scheme", "up", "query", "head"),
    [
        (None, 16, 16, 16),
        ({"quant_method": "fp8", "modules_to_not_convert": ["self_attn"]}, 8, 16, 16),
        ({"bits": 4, "group_size": 20, "dynamic": {"-:.*q_proj": {}}}, 5, 16, 16),
        ({"bits": 4, "group_size": -1, "extra_config": {f"model.{UP}": {"bits": 8}}}, 8, 4, 16),
        (
            {
                "config_groups": {"a": group(4, ["Linear"], type="float", group_size=16)},
                "ignore": ["model.language_model.layers.3.self_attn*"],
            },
            *(4.5, 16, 16),
        ),
        (
            {"config_groups": {"a": group(8, ["re:.*attn.*"]), "b": group(4, ["lm_head", "mlp"])}},
            *(4, 8, 4),
        ),
    ],
)
def test_each_way_of_naming_quantised_layers(scheme, up, query, head):
    assert list(map(bits_by_layer(scheme), (UP, QUERY, "lm_head"))) == [up, query, head]


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        ({"quant_method": "new"}, "--weight-bits"),
        ({"bits": 4, "ignore": ["re:("]}, "bad pattern"),
        ({"config_groups": {"a": 1}}, "cannot be read"),
    ],
)
def test_a_scheme_that_cannot_be_read_says_why(scheme, cause):
    with pytest.raises(InputError, match=cause):
        bits_by_layer(scheme)
