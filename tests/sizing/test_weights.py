import math

import pytest
from safetensors import safe_open

from genesis_lab.errors import InputError
from genesis_lab.server import synthetic
from genesis_lab.sizing import weights
from genesis_lab.sizing.quantisation import bits_by_layer
from tests.sizing.configs import DENSE, EXPERTS, HYBRID, MTP, TOWER, make_deployment

UP = "layers.3.mlp.up_proj"
QUERY = "layers.3.self_attn.q_proj"


@pytest.mark.parametrize("name", [synthetic.TINY, synthetic.TINY_HYBRID])
def test_the_count_is_that_of_a_real_checkpoint(name):
    with safe_open(synthetic.folder(name) / "model.safetensors", "numpy") as file:
        keys = file.keys()
        checkpoint_bytes = sum(2 * math.prod(file.get_slice(key).get_shape()) for key in keys)
    parts = weights.bytes_by_part(make_deployment(synthetic.MODELS[name]))
    assert sum(parts.values()) == pytest.approx(checkpoint_bytes, rel=5e-3)


def test_the_35b_shape_has_35_billion_weights():
    assert sum(weights.bytes_by_part(make_deployment(EXPERTS)).values()) / 2 == pytest.approx(
        35e9, 0.02
    )


@pytest.mark.parametrize(
    ("config", "options", "parts"),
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
def test_which_parts_the_gpu_holds(config, options, parts):
    assert set(weights.bytes_by_part(make_deployment(config, **options))) == {"layers", *parts}


def config_group(bits, targets, **options):
    return {"weights": {"num_bits": bits, **options}, "targets": targets}


@pytest.mark.parametrize(
    ("scheme", "up", "query", "head"),
    [
        (None, 16, 16, 16),
        ({"quant_method": "fp8", "modules_to_not_convert": ["self_attn"]}, 8, 16, 16),
        ({"bits": 4, "group_size": 20, "dynamic": {"-:.*q_proj": {}}}, 5, 16, 16),
        ({"bits": 4, "group_size": -1, "extra_config": {f"model.{UP}": {"bits": 8}}}, 8, 4, 16),
        (
            {
                "config_groups": {"a": config_group(4, ["Linear"], type="float", group_size=16)},
                "ignore": ["model.language_model.layers.3.self_attn*"],
            },
            4.5,
            16,
            16,
        ),
        (
            {
                "config_groups": {
                    "a": config_group(8, ["re:.*attn.*"]),
                    "b": config_group(4, ["lm_head", "mlp"]),
                }
            },
            4,
            8,
            4,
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
