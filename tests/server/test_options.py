import dataclasses
import json
import typing

import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import options

MISPLACED_LISTS = [
    ({"max_num_batched_tokens": [2048, 4128]}, "max_num_batched_tokens", "[2048, 4128]"),
    ({"kv_cache_dtype": ["auto", "fp8"]}, "kv_cache_dtype", '["auto", "fp8"]'),
    ({"enforce_eager": [True, False]}, "enforce_eager", "[true, false]"),
    ({"gpu_memory_utilization": (0.9, 0.95)}, "gpu_memory_utilization", "[0.9, 0.95]"),
    ({"Max-Num-Seqs": [1]}, "max_num_seqs", "[1]"),
    ({"seed": []}, "seed", "[...]"),
    ({"seed": list(range(100))}, "seed", "[...]"),
    ({"speculative_config": [{"method": "mtp"}]}, "speculative_config", '[{"method": "mtp"}]'),
    (
        {"speculative_config": {"method": "mtp", "num_speculative_tokens": [2, 3, 4]}},
        "speculative_config.num_speculative_tokens",
        "[2, 3, 4]",
    ),
    (
        {"compilation_config": '{"cudagraph-mode": ["NONE", "PIECEWISE"]}'},
        "compilation_config.cudagraph_mode",
        '["NONE", "PIECEWISE"]',
    ),
]


@pytest.mark.parametrize(("engine", "option", "levels"), MISPLACED_LISTS)
def test_a_list_for_one_value_is_refused_and_only_an_experiment_is_told_to_sweep(
    engine, option, levels
):
    refusal = f"{option} takes one value, not a list."
    with pytest.raises(InputError) as error:
        options.validate(engine)
    assert str(error.value) == refusal

    with pytest.raises(InputError) as error:
        options.check_experiment_options(engine)
    assert str(error.value).startswith(refusal)
    assert f"`sweep: {{{option}: {levels}}}`" in str(error.value)


@pytest.mark.parametrize(
    "engine",
    [
        {"cudagraph_capture_sizes": [1, 2, 4]},
        {"allowed_origins": ["https://example.org"]},
        {"compilation_config": {"cudagraph_capture_sizes": [1, 2], "custom_ops": ["none"]}},
        {"speculative_config": {"synthetic_acceptance_rates": [0.8, 0.6]}},
        {"speculative_config": {"speculator_options": {"layers": [1, 2]}}},
        {"kernel_config": {"ir_op_priority": {"rms_norm": ["native"]}}},
        {"hf_overrides": {"architectures": ["Qwen3ForCausalLM"]}},
    ],
)
def test_real_lists_and_those_under_unknown_keys_are_kept(engine):
    assert options.check_experiment_options(engine) == engine


def takes_a_list(annotation: object) -> bool:
    return list in map(typing.get_origin, (annotation, *typing.get_args(annotation)))


def test_the_options_that_take_lists_are_those_of_the_installed_vllm():
    from vllm.config import SpeculativeConfig
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    configs = {"speculative_config": SpeculativeConfig}
    for field in dataclasses.fields(AsyncEngineArgs):
        for annotation in (field.type, *typing.get_args(field.type)):
            if dataclasses.is_dataclass(annotation) and field.name in options.known_options():
                configs[field.name] = annotation
    list_keys = {
        name: tuple(
            sorted(
                key.name
                for key in dataclasses.fields(config)
                if key.init and takes_a_list(key.type)
            )
        )
        for name, config in configs.items()
    }
    assert {name: keys for name, keys in list_keys.items() if keys} == options.NESTED_LIST_KEYS

    json_lists = [
        action.dest
        for action in make_arg_parser(FlexibleArgumentParser())._actions
        if action.type is json.loads and isinstance(action.default, list)
    ]
    assert tuple(sorted(json_lists)) == options.JSON_LIST_OPTIONS
