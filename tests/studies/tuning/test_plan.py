"""From an experiment and a model's config to shapes and a space."""

import json

import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import synthetic
from genesis_lab.studies import registry
from genesis_lab.studies.tuning import plan


def load_plan(source=None, **keys):
    experiment = registry.load_experiment(source or {}, "tuning", **keys)
    return plan.make_plan(plan.find_kernel(experiment.kernel), experiment)


@pytest.mark.parametrize(
    ("model", "tensor_parallel", "heads"),
    [("27b", 1, (24, 4)), ("27b", 2, (12, 2)), ("27b", 8, (3, 1)), ("35b", 2, (8, 1))],
)
def test_heads_are_those_of_one_rank(model, tensor_parallel, heads):
    (shape,) = load_plan(
        model=f"synthetic:qwen3.6-{model}", tensor_parallel=tensor_parallel, rows=4
    ).shapes
    assert (shape["heads"], shape["kv_heads"], shape["head_size"]) == (*heads, 256)


def test_the_int4_shapes_give_their_own_sizes():
    gemma = load_plan(kernel="marlin", model=synthetic.SHAPE_GEMMA_31B).shapes
    sizes = {(shape["outputs"], shape["inputs"]) for shape in gemma}
    assert {(43008, 5376), (16384, 5376), (20480, 5376), (5376, 16384)} <= sizes
    experts = load_plan(kernel="moe", model=synthetic.SHAPE_35B_INT4).shapes
    assert experts == load_plan(kernel="moe", model=synthetic.SHAPE_35B).shapes


def test_matrix_shapes_are_fused_and_split_as_vllm_does():
    shapes = load_plan(kernel="FP8_matmul", tensor_parallel=2).shapes
    sizes = {(shape["outputs"], shape["inputs"]) for shape in shapes}
    assert {(17408, 5120), (5120, 8704), (7168, 5120), (5120, 3072)} <= sizes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_multimodal_config_as_people_save_it(tmp_path, encoding):
    config = json.dumps({"text_config": synthetic.MODELS[synthetic.SHAPE_27B]}, indent=1)
    (tmp_path / "config.json").write_text(config, encoding=encoding, newline="\r\n")
    for model in (tmp_path, tmp_path / "config.json"):
        assert load_plan(model=str(model)).shapes == load_plan().shapes


def test_a_file_in_other_letter_case_needs_no_study(tmp_path):
    text = (
        "Formats: K8V4\nRows: 4,1\nGrid:\n  Tile-Tokens: [64.0, 32]\n  WARPS: All\n  stages: 1, 3\n"
    )
    (tmp_path / "tune.yaml").write_text(text, encoding="utf-16")
    parsed = load_plan(tmp_path / "tune.yaml")
    assert parsed.space["stages"] == [1, 3]
    assert [(shape["format"], shape["rows"]) for shape in parsed.shapes] == [
        ("turboquant_k8v4", rows) for rows in (1, 4)
    ]
    assert (parsed.space["tile_tokens"], parsed.space["warps"]) == ([32, 64], [1, 2, 4, 8, 16])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"kernel": "tq-atention"}, "nearest match is 'tq-attention'"),
        ({"kernel": "no_module:Class"}, "cannot be imported"),
        ({"kernel": "json:JSONDecoder"}, "not a subclass"),
        ({"kernel": "genesis_lab.catalogue.kernel:Kernel"}, "does not declare"),
        ({"kernel": "moe"}, "not a mixture of experts"),
        ({"kernel": "marlin", "contexts": 4096}, "has no context"),
        ({"grid": {"wraps": 4}}, "nearest match is 'warps'"),
        ({"grid": {"warps": 3}}, "Choose from: 1, 2, 4, 8, 16"),
        ({"grid": {"warps": []}}, "has no values"),
        ({"tensor_parallel": 5}, "24 does not divide among 5 cards"),
        ({"architecture": 7.5}, "not an architecture"),
        ({"rows": list(range(1, 70))}, "the limit is 64"),
        ({"finalist": 3}, "nearest match is 'finalists'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_names_its_cause(keys, cause):
    with pytest.raises(InputError, match=cause):
        load_plan(**keys)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "not JSON"), ("{}", "no num_attention_heads"), ('{"num_attention_heads": "8"}', "size")],
)
def test_a_bad_config_names_its_cause(tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_plan(model=str(tmp_path))
