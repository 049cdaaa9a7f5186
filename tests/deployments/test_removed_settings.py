import shlex

import pytest

from genesis_lab.deployments.launches import flags, removed_settings
from genesis_lab.errors import InputError
from genesis_lab.server import options

SETTINGS = removed_settings.all_settings()
VARIABLES = [setting for setting in SETTINGS if setting.kind == "variable"]
OPTIONS = [setting for setting in SETTINGS if setting.kind == "option"]


def parse(line):
    return flags.parse_engine_args(["a/model", *shlex.split(line)])


def example_value(setting):
    return "7" if setting.value == removed_settings.ANY_VALUE else setting.value


def row_id(setting):
    return f"{setting.name}={setting.value}"


@pytest.mark.parametrize(
    ("name", "value", "level", "words"),
    [
        ("VLLM_MARLIN_INPUT_DTYPE", "int8", "error", "GENESIS_PATCHES=fast: its GL7"),
        ("VLLM_MARLIN_INPUT_DTYPE", "int8", "error", "--quantization humming"),
        ("VLLM_MARLIN_INPUT_DTYPE", "int8", "error", """QUANT_CONFIG='{"dtype":"int8"}'"""),
        ("VLLM_MARLIN_INPUT_DTYPE", "int8", "error", "50% faster"),
        ("VLLM_MARLIN_INPUT_DTYPE", "", "error", "even an empty value"),
        ("VLLM_USE_V2_MODEL_RUNNER", "0", "error", "does not boot"),
        ("VLLM_USE_V2_MODEL_RUNNER", "", "error", "does not boot"),
        ("VLLM_USE_V2_MODEL_RUNNER", "1", "note", "Remove it"),
        ("VLLM_PREFIX_CACHE_RETENTION_INTERVAL", "4096", "warning", "--prefix-cache-retention"),
        ("VLLM_ENABLE_PREGRAD_PASSES", "0", "note", "No replacement is known"),
    ],
)
def test_a_removed_variable_has_its_level_and_replacement(name, value, level, words):
    (finding,) = removed_settings.variable_findings({name: value, "VLLM_NO_USAGE_STATS": "1"})
    assert finding.level == level
    assert name in finding.message
    assert words in f"{finding.message} {finding.advice}"


def test_only_removed_variables_count_as_removed():
    assert removed_settings.is_refused_variable("VLLM_MARLIN_INPUT_DTYPE")
    assert not removed_settings.is_refused_variable("VLLM_MARLIN_USE_ATOMIC_ADD")
    assert not removed_settings.is_refused_variable("mamba_cache_mode")


def test_the_variables_agree_with_the_installed_vllm():
    from vllm import envs

    assert not {setting.name for setting in VARIABLES} & set(envs.environment_variables)
    refused = {setting.name for setting in VARIABLES if setting.effect == "refused"}
    assert refused >= set(envs.removed_environment_variables)


@pytest.mark.parametrize("setting", OPTIONS, ids=row_id)
def test_each_removed_option_gives_its_own_finding_and_no_other(setting):
    _, findings = parse(f"--{setting.name} {example_value(setting)}")
    assert findings == [setting.finding]


def test_no_option_that_vllm_has_is_listed_as_gone():
    for setting in OPTIONS:
        option, *keys = setting.name.split(".")
        known = options.known_options()
        if setting.value == removed_settings.ANY_VALUE and len(keys) < 2:
            assert keys[0] not in known[option]["keys"] if keys else option not in known


def test_each_flag_that_a_replacement_names_exists():
    words = [word.rstrip(".,") for setting in SETTINGS for word in setting.replacement.split()]
    named = {word.split(".")[0][2:].replace("-", "_") for word in words if word.startswith("--")}
    assert named - set(options.known_options()) == {"calculate_kv_scales"}


def test_speed_is_lost_only_where_the_setting_was_on():
    _, (opted_in,) = parse("--no-disable-cascade-attn")
    _, (opted_out,) = parse("--disable-cascade-attn")
    assert "slower" in opted_in.message
    assert "slower" not in opted_out.message


def test_a_removed_key_hides_no_other_fault():
    _, findings = parse("""-sc '{"metod": "mtp", "disable_padded_drafter_batch": true}'""")
    assert "nearest match is 'method'" in findings[0].message
    assert "disable_padded_drafter_batch" in findings[1].message


def test_a_removed_key_goes_alone_and_the_drafter_stays():
    engine, _ = parse("--mamba-cache-mode align -sc.method mtp -sc.disable_padded_drafter_batch 1")
    assert engine["mamba_cache_mode"] == "align"
    assert removed_settings.without_refused_options(engine) == {
        "model": "a/model",
        "speculative_config": {"method": "mtp"},
    }


def test_a_removed_method_takes_its_drafter_with_it():
    engine, _ = parse("-sc.method medusa -sc.model a/heads -q bitsandbytes")
    kept = removed_settings.without_refused_options(engine)
    assert kept == {"model": "a/model", "quantization": "bitsandbytes"}


def test_validating_a_removed_option_gives_its_replacement():
    with pytest.raises(InputError, match=r"Use --logging-config\.pylogging_config_file"):
        flags.validate_option("log_config_file", "log.json")
