import json
import shlex
from pathlib import Path

import pytest

from genesis_lab.catalogue.plan import resolve
from genesis_lab.deployments.launches import launch_checks, model_families
from genesis_lab.deployments.launches.launch import Launch, Mount

GEMMA = "google/gemma-4-31B-it"
GEMMA_CONFIG = {
    "model_type": "gemma4",
    "text_config": {"use_bidirectional_attention": "vision"},
    "vision_config": {"default_output_length": 280},
}


def check(line, patches="", ran_original=False, **fields):
    """Returns the findings on `vllm serve LINE`, each as one line of text."""
    launch = Launch("vllm", Path("/no/such/folder"), **fields)
    launch.set_vllm_args(shlex.split(line))
    plan = resolve({"GENESIS_PATCHES": patches})
    findings = launch_checks.launch_findings(launch, plan, ran_original)
    return [f"{level}: {message} {advice}" for level, message, advice in findings]


def mounted(folder, config):
    """Saves a model's config, and returns the fields of a container that has it at /model."""
    text = config if isinstance(config, str) else json.dumps(config)
    (folder / "config.json").write_text(text)
    return {"in_container": True, "mounts": [Mount(str(folder), "/model", read_only=True)]}


def test_hermes_does_not_read_the_xml_calls_of_qwen():
    (finding,) = check(
        "Qwen/Qwen3.8-27B-FP8 -tp 2 --max-model-len 65536 --reasoning-parser qwen3 "
        "--enable-auto-tool-choice --tool-call-parser hermes",
        patches="recommended",
    )
    assert finding.startswith("warning: Qwen3.8 writes tool calls as XML")
    assert finding.endswith("Use --tool-call-parser qwen3_coder.")


@pytest.mark.parametrize(
    ("model", "wrong", "right"),
    [
        ("/models/qwen3.6-27b-autoround-int4/", "hermes", "qwen3_coder"),
        ("/models/qwen36_27b", "qwen3_json", "qwen3_coder"),
        ("/hub/models--Qwen--Qwen3.5-9B/snapshots/0a1b", "hermes", "qwen3_coder"),
        ("Qwen/Qwen3-Coder-30B-A3B-Instruct", "hermes", "qwen3_coder"),
        ("Qwen/Qwen3-Coder-Next", "hermes", "qwen3_coder"),
        ("Qwen/Qwen3-8B", "qwen3_coder", "hermes"),
        ("/models/qwen3_8b_awq", "qwen3_coder", "hermes"),
        ("Qwen/Qwen3-Next-80B-A3B-Instruct", "qwen3_xml", "hermes"),
        ("Qwen/Qwen2.5-7B-Instruct", "qwen3_coder", "hermes"),
        (GEMMA, "qwen3_coder", "gemma4"),
        ("google/gemma-4-E4B-it", "functiongemma", "gemma4"),
        ("meta-llama/Meta-Llama-3.1-8B-Instruct", "hermes", "llama3_json"),
        ("mistralai/Devstral-Small-2507", "hermes", "mistral"),
        ("openai/gpt-oss-20b", "hermes", "openai"),
        ("zai-org/GLM-4.7-Flash", "hermes", "glm47"),
    ],
)
def test_a_wrong_tool_parser_gets_the_right_one(model, wrong, right):
    (finding,) = check(f"{model} --tool-call-parser {wrong}")
    assert f"Use --tool-call-parser {right}." in finding
    assert check(f"{model} --tool-call-parser {right}") == []


@pytest.mark.parametrize(
    "line",
    [
        "my/model --tool-call-parser hermes",
        "/models/qwen3-27b --tool-call-parser qwen3_coder",
        "/qwen3.6/other-model --tool-call-parser hermes",
        "google/gemma-3-4b-it --tool-call-parser pythonic",
        "/models/gemma-4b --tool-call-parser pythonic",
        "NousResearch/Hermes-3-Llama-3.1-8B --tool-call-parser hermes",
        "deepseek-ai/DeepSeek-R1-0528-Qwen3-8B --tool-call-parser deepseek_v3",
        "a/Qwen3.6-Llama-3.1-merge --tool-call-parser hermes",
        "Qwen/Qwen3.6-27B --tool-call-parser qwen3_xml",
        "Qwen/Qwen3.6-27B --tool-call-parser hf",
        "Qwen/Qwen3.6-27B --tool-call-parser mine --tool-parser-plugin mine.py",
        "Qwen/Qwen3.6-27B --tool-call-parser hermes --chat-template /t/tools_hermes.jinja",
    ],
)
def test_a_parser_that_may_fit_gets_no_warning(line):
    assert check(line) == []


def test_the_family_comes_from_a_mount_or_a_config(tmp_path):
    line = "/model --tool-call-parser hermes"
    by_name = check(line, in_container=True, mounts=[Mount("./Qwen3.6-27B", "/model", True)])
    by_config = check(line, **mounted(tmp_path, {"model_type": "qwen3_5"}))
    assert "qwen3_coder" in by_name[0]
    assert "qwen3_coder" in by_config[0]


def test_a_path_in_a_container_is_not_read_on_the_host(tmp_path):
    mounted(tmp_path, {"model_type": "qwen3_5"})
    line = f"{tmp_path} --tool-call-parser hermes"
    assert len(check(line)) == 1
    assert check(line, in_container=True) == []


@pytest.mark.parametrize("config", ["{", "[]", '{"model_type": [], "text_config": 1}'])
def test_a_broken_config_is_passed_over(tmp_path, config):
    line = "/model --tool-call-parser hermes --max-num-batched-tokens 64"
    assert check(line, **mounted(tmp_path, config)) == []


def test_each_parser_in_the_table_is_one_of_vllms():
    from vllm.tool_parsers import ToolParserManager

    listed = {parser for family in model_families.FAMILIES for parser in family.tool_parsers}
    assert listed <= set(ToolParserManager.list_registered())


@pytest.mark.parametrize(
    "line",
    [
        "m --kv-cache-dtype fp8 --attention-backend TRITON_ATTN",
        "m --kv-cache-dtype fp8_e5m2 -ac.backend triton_attn",
        "m --kv-cache-dtype fp8 -sc.method dflash -sc.attention_backend TRITON_ATTN",
        f"{GEMMA} --kv-cache-dtype fp8_e4m3",
        f"{GEMMA} --kv-cache-dtype fp8_per_token_head --attention-backend auto",
    ],
)
def test_fp8_with_triton_attention_is_a_condition_on_the_card(line):
    (finding,) = check(line)
    assert finding.startswith("warning: If the card is Ampere")
    assert "int8_per_token_head or auto" in finding


def test_triton_attention_by_the_old_variable_gets_both_warnings():
    environment = {"VLLM_ATTENTION_BACKEND": "TRITON_ATTN"}
    ignored, ampere = check("m --kv-cache-dtype fp8", environment=environment)
    assert "Use --attention-backend" in ignored
    assert "Ampere" in ampere


@pytest.mark.parametrize(
    "line",
    [
        "Qwen/Qwen3.6-27B --kv-cache-dtype fp8",
        "m --attention-backend TRITON_ATTN",
        "m --kv-cache-dtype fp8 -sc.attention_backend TRITON_ATTN -sc.kv_cache_dtype auto",
        f"{GEMMA} --kv-cache-dtype int8_per_token_head",
        f"{GEMMA} --kv-cache-dtype fp8 --attention-backend FLASHINFER",
    ],
)
def test_other_caches_and_backends_get_no_warning(line):
    assert check(line) == []


@pytest.mark.parametrize(
    ("line", "level", "minimum"),
    [
        (GEMMA, "warning", 2496),
        (f"{GEMMA} --limit-mm-per-prompt.image 0", "warning", 2496),
        (f"{GEMMA} --limit-mm-per-prompt.video 0", "warning", 280),
        (f"{GEMMA} --limit-mm-per-prompt.video.num_frames 8", "warning", 624),
        ("google/gemma-4-E4B-it --disable-chunked-mm-input", "warning", 2496),
        ("m --max-num-seqs 512", "error", 512),
        ("m --no-enable-chunked-prefill --max-model-len 32K", "error", 32768),
        ("m -sc.method ngram -sc.num_speculative_tokens 8", "error", 9),
    ],
)
def test_a_step_that_is_too_small_gets_its_minimum(line, level, minimum):
    (finding,) = check(f"{line} --max-num-batched-tokens {minimum - 1}")
    assert finding.startswith(level)
    assert f"at least {minimum}" in finding
    assert check(f"{line} --max-num-batched-tokens {minimum}") == []
    assert check(line) == []


@pytest.mark.parametrize(
    "line",
    [
        "Qwen/Qwen3.6-35B-A3B --enable-prefix-caching --kv-cache-dtype fp8",
        "google/gemma-4-E4B-it",
        f"{GEMMA} --language-model-only",
        f"""{GEMMA} --limit-mm-per-prompt '{{"video": {{"count": 0}}}}'""",
        "m --max-model-len 65536",
        "m --no-enable-chunked-prefill --max-model-len auto",
    ],
)
def test_a_small_step_that_vllm_takes_gets_no_finding(line):
    assert check(f"{line} --max-num-batched-tokens 2048") == []


def test_a_config_on_disk_settles_whether_gemma_needs_a_large_step(tmp_path):
    line = "/model --max-num-batched-tokens 2048"
    (finding,) = check(line, **mounted(tmp_path, GEMMA_CONFIG))
    assert finding.startswith("error")
    assert check(line, **mounted(tmp_path, GEMMA_CONFIG | {"text_config": {}})) == []
    assert check(line, **mounted(tmp_path, GEMMA_CONFIG | {"vision_config": None})) == []


@pytest.mark.parametrize(
    ("line", "fields", "words"),
    [
        ("m -tp 2", {}, "2 GPUs with 64 MiB of /dev/shm, which is Docker's default"),
        ("m -tp 2 -pp 2", {"ipc": "private"}, "4 GPUs"),
        ("m -tp 2", {"shm_size": "128m"}, "128 MiB of /dev/shm, which is its shm_size"),
        ("m -tp 2", {"shm_size": "67108864"}, "64 MiB"),
        ("m -tp 2", {"tmpfs": ["/tmp:size=16g"]}, "64 MiB"),
    ],
)
def test_several_gpus_need_more_shared_memory(line, fields, words):
    (finding,) = check(line, in_container=True, **fields)
    assert words in finding
    assert "ipc: host" in finding


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("m", {}),
        ("m -pp 2 --nnodes 2", {}),
        ("m -tp 2", {"in_container": False}),
        ("m -tp 2", {"ipc": "host"}),
        ("m -tp 2", {"ipc": "service:other"}),
        ("m -tp 2", {"shm_size": "16gb"}),
        ("m -tp 2", {"shm_size": "1.5G"}),
        ("m -tp 2", {"tmpfs": ["/dev/shm:size=16g"]}),
        ("m -tp 2", {"tmpfs": ["/dev/shm"]}),
        ("m -tp 2", {"tmpfs": ["/dev/shm:size=50%"]}),
        ("m -tp 2", {"tmpfs": ["/dev/shm:size=0"], "shm_size": "64m"}),
        ("m -tp 2", {"shm_size": "$(free -b)"}),
        ("m -tp 2", {"mounts": [Mount("/dev/shm", "/dev/shm/", read_only=False)]}),
    ],
)
def test_enough_shared_memory_gets_no_warning(line, fields):
    assert check(line, **({"in_container": True} | fields)) == []


@pytest.mark.parametrize("fields", [{}, {"shm_size": "16gb"}])
def test_a_small_tmpfs_on_shared_memory_decides_its_size(fields):
    tmpfs = ["/tmp:size=8g", "/dev/shm/:rw,size=65536k,noexec"]
    (finding,) = check("m -tp 2", in_container=True, tmpfs=tmpfs, **fields)
    assert "64 MiB of /dev/shm, which is the size of its tmpfs" in finding
    assert "ipc: host" not in finding


def test_a_fault_that_a_patch_removes_is_not_reported():
    line = "m --kv-cache-dtype turboquant_k8v4 -sc.method mtp"
    wrong_output, long_prompt = check(line)
    assert check(line, patches="P67") == [long_prompt]
    assert check(line, ran_original=True) == [wrong_output]
    assert check(line, patches="recommended") == []


def test_the_image_and_removed_variables_are_checked_too():
    environment = {"VLLM_MARLIN_INPUT_DTYPE": "int8"}
    variable, image = check("m", image="vllm/vllm-openai:v0.27.1", environment=environment)
    assert "Its image is not" in image
    assert variable.startswith("error: vLLM 0.35.0 has no VLLM_MARLIN_INPUT_DTYPE")
