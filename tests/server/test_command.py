import pytest

from genesis_lab.server import command, gpus, local, options
from genesis_lab.server.spec import ServerSpec

GIB = 2**30


@pytest.mark.parametrize("engine", [{}, {"kv_cache_memory_bytes": None}])
def test_the_cpu_cache_is_always_capped(engine):
    launch_options = command.engine_options(ServerSpec("m", engine), "cpu")
    assert launch_options["kv_cache_memory_bytes"] == GIB // 2


def test_a_gpu_gets_the_options_as_written():
    assert command.engine_options(ServerSpec("m", {"seed": 1}), "cuda", 80 * GIB) == {"seed": 1}


@pytest.mark.parametrize(
    ("engine", "expected"),
    [({"gpu_memory_utilization": 0.9}, 0.27), ({}, 0.3), ({"kv_cache_memory_bytes": 1}, 0.276)],
)
def test_utilisation_is_scaled_to_the_emulated_card(engine, expected):
    launch_options = command.engine_options(ServerSpec("m", engine, card_gib=24), "cuda", 80 * GIB)
    assert launch_options["gpu_memory_utilization"] == expected


def test_flags_in_the_users_shell_do_not_reach_an_arm():
    shell = {"GENESIS_ENABLE_P40": "1", "GENESIS_PATCHES": "P65", "VLLM_PLUGINS": "other"}
    env = command.environment(ServerSpec("m", patches=("P77",)), "cuda", shell)
    assert [name for name in env if name.startswith("GENESIS_")] == ["GENESIS_PATCHES"]
    assert env["GENESIS_PATCHES"] == "P77"
    assert env["VLLM_PLUGINS"] == "other,genesis_lab"


def test_vllms_parser_reads_the_arguments_back():
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    engine = {
        "--Max-Model-Len": -1,
        "enable_prefix_caching": "off",
        "disable_log_stats": True,
        "enforce_eager": "yes",
        "kv_cache_dtype": "TurboQuant_k8v4",
        "kv_cache_dtype_skip_layers": [3, 7],
        "speculative_config": '{"method": "ngram", "num-speculative-tokens": 3}',
        "chat_template": "$(a b) 'c' --d",
    }
    argv = options.to_flags(options.validate(engine))
    parsed = make_arg_parser(FlexibleArgumentParser()).parse_args(argv)
    assert (parsed.max_model_len, parsed.kv_cache_dtype) == (-1, "turboquant_k8v4")
    assert (parsed.enable_prefix_caching, parsed.disable_log_stats) == (False, True)
    assert parsed.enforce_eager is True
    assert parsed.kv_cache_dtype_skip_layers == ["3", "7"]
    assert parsed.speculative_config == {"method": "ngram", "num_speculative_tokens": 3}
    assert parsed.chat_template == "$(a b) 'c' --d"


@pytest.mark.parametrize(
    ("requested", "gpu_count", "device"),
    [("auto", 0, "cpu"), ("auto", 1, "cuda"), ("cpu", 1, "cpu")],
)
def test_a_gpu_is_used_when_there_is_one(monkeypatch, requested, gpu_count, device):
    monkeypatch.setattr(
        gpus, "list_visible", lambda _: [gpus.Gpu(0, "card", 24 * GIB, "1")] * gpu_count
    )
    assert local.choose_device(requested, ServerSpec("m")) == device
