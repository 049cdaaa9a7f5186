import json

import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import options
from tests.cli.test_commands import cli
from tests.sizing.configs import SLIDING, TOWER

LOG = "INFO Model loading took 17.5 GiB memory\r\nINFO Initial free memory 22.9 GiB\r\n"


def test_a_config_with_vllms_own_flags_gives_json_that_adds_up(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SLIDING | {"vision_config": TOWER}), "utf-16")
    flags = ["-tp", 2, "--max-model-len=32K", "--kv-cache-dtype", "FP8", "--port", 80]
    prediction = json.loads(cli("fit", tmp_path, *flags, "--card", 20, "--json").stdout)
    assert (prediction["gpus"], prediction["max_model_len"], prediction["boots"]) == (
        2,
        32768,
        True,
    )
    parts = prediction["memory_gib"]
    assert sum(part["likely"] for part in parts.values()) == pytest.approx(
        prediction["card_gib"], abs=0.01
    )
    assert "vision tower" in parts
    assert prediction["cache_tokens"]["low"] < prediction["cache_tokens"]["high"]


def test_it_warns_of_stocks_cliff_and_not_with_p38():
    flags = ["--max-model-len", 180000, "--kv-cache-memory-bytes", "3.25g"]
    assert "run out of memory in attention" in cli("fit", "cliff-27b", *flags).stdout
    assert "serve prompts up to" in cli("fit", "cliff-27b", *flags, "--patches", "P38").stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_as_people_save_it(tmp_path, encoding):
    (tmp_path / "boot log").write_bytes(LOG.encode(encoding))
    prediction = json.loads(
        cli("fit", "cliff-27b", "--log", tmp_path / "boot log", "--json").stdout
    )
    assert prediction["memory_gib"]["CUDA context"]["likely"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--max-model-length", "9"], "nearest match is 'max_model_len'"),
        (["--max-model-len", "long"], "no positive number"),
        (["--max-num-seqs"], "needs a value"),
        (["-tp", "5"], "does not divide among 5"),
        (["--patches", "P833"], "unknown patch"),
        (["--log", "missing.log"], "cannot be read"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_bad_input_exits_2_with_its_cause(arguments, cause):
    process = cli("fit", "synthetic:qwen3.6-27b", *arguments)
    assert (process.returncode, process.stdout) == (2, "")
    assert cause in process.stderr and "Traceback" not in process.stderr


def test_flags_in_each_of_vllms_spellings():
    arguments = (
        "--no-enable-prefix-caching --enforce_eager -cc.mode=0 -cc.cudagraph-mode NONE --seed -1"
    )
    assert options.parse_flags(
        [*arguments.split(), "--speculative-config", '{"method": "mtp"}']
    ) == {
        "enable_prefix_caching": False,
        "enforce_eager": True,
        "compilation_config": {"mode": 0, "cudagraph_mode": "NONE"},
        "seed": -1,
        "speculative_config": {"method": "mtp"},
    }
    with pytest.raises(InputError, match="follows no flag"):
        options.parse_flags(["stray"])
