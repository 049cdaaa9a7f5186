import json

import pytest

from genesis_lab.errors import InputError
from tests.user_files import COMPOSE, SCRIPT, as_compose_reads, inspected, said, saved

BASE = """\
services:
  base:
    image: vllm/vllm-openai:v0.35.0
    env_file: base.env
    environment: [KEPT=base, REPLACED=base]
    volumes: ["./models:/models:ro", "./old:/cache"]
    ports: ["1:1"]
    command: a/model --seed 1
"""
CHILD = """\
services:
  llm:
    extends: {file: sub/base.yml, service: base}
    environment:
      REPLACED: true
      NUMBER: 1.5
      PASSED:
      NESTED: ${UNSET:-${EMPTY:-${FROM_FILE}}}
      DASH: ${EMPTY-unused}|${EMPTY:+unused}|${PASSED+used}|$$HOME|$PASSED.|5$
      BRACES: '${UNSET:-{"a": 1}}'
      BOTH: ${BOTH} ${LITERAL} ${DERIVED}
    volumes: [{type: bind, source: ./new, target: /cache}]
    ports: !override ["2:2"]
    command: >
      "b model" --max-model-len=${LENGTH:-100}
"""


def service(folder, content, name="compose.yml", **environ):
    return inspected(folder, content, name, **environ)["services"][-1]


def test_a_service_has_vllms_names_with_typed_values_and_no_secret(tmp_path):
    found = inspected(tmp_path, COMPOSE, HF_TOKEN="hunter2-a", MY_SECRET="hunter2-b", EAGER="1")
    ui, llm = found["services"]
    assert (found["kind"], ui["is_vllm"], ui["ports"]) == ("compose", False, ["22:22"])
    assert llm["engine"] == {
        "enforce_eager": True,
        "model": "/models/qwen",
        "served_model_name": "3.10",
        "max_model_len": 65536,
        "tensor_parallel_size": 2,
        "kv_cache_dtype": "turboquant_k8v4",
        "speculative_config": {"method": "mtp", "num_speculative_tokens": 3},
        "attention_config": {"flash_attn_version": 2},
        "enable_prefix_caching": False,
        "api_key": "<secret>",
        "port": 8000,
    }
    assert (llm["ports"], llm["original_genesis"]) == (["127.0.0.1:8011:8000"], True)
    assert "hunter2" not in json.dumps(found)
    assert all(words in said(llm) for words in ("PN999", "over vLLM's own: fix.py", "read-only"))


def test_extends_and_variables_come_out_as_compose_has_them(tmp_path):
    saved(tmp_path, "sub/base.yml", BASE)
    saved(tmp_path, "sub/base.env", "KEPT=file\nONLY='in a $file'\n")
    saved(tmp_path, ".env", "FROM_FILE=a # b\nBOTH=file\nLITERAL='$BOTH'\nDERIVED=\"${BOTH}!\"\n")
    environ = {"EMPTY": "", "PASSED": "on", "BOTH": "shell"}
    ours = service(tmp_path, CHILD, **environ)
    assert ours["engine"] == {"model": "b model", "max_model_len": 100}
    assert ours["ports"] == ["2:2"]
    theirs = as_compose_reads(tmp_path / "compose.yml", **environ)["llm"]
    assert ours["environment"] == theirs["environment"]
    assert [(str(tmp_path / m["source"]), m["target"]) for m in ours["mounts"]] == [
        (mount["source"], mount["target"]) for mount in theirs["volumes"]
    ]


@pytest.mark.parametrize(
    ("keys", "finding"),
    [
        ("command: m --max-modle-len 9", "nearest match is --max-model-len"),
        ("command: m --kv-cache-dtype turboquant_3bit", "nearest match is 'turboquant_3bit_nc'"),
        ("command: m --seed 1 --seed 2", "--seed is given twice"),
        ("command: m --seed", "needs a value"),
        ("command: m --enforce-eager true", "follows no flag"),
        ("command: vllm serve m", "entrypoint is `vllm serve`"),
        ("command: ${MODEL:?name one}", "MODEL must be set"),
        ("command: m --kv-cache-dtype turboquant_k8v4 -sc.method mtp", "gives wrong output"),
        ("environment: [GENESIS_ENABLE_P65=1, GENESIS_ENABLE_P67=1]", "conflicts with P65"),
        ("environment: [GENESIS_ENABLE_P67=1]", "the official image does not hold"),
        ("environment: [GENESIS_ENABLE_P67_TQ_KERNAL=1]", "does nothing"),
    ],
)
def test_what_is_wrong_with_a_service(tmp_path, keys, finding):
    text = f"services:\n  a:\n    image: vllm/vllm-openai:v0.35.0\n    {keys}\n"
    assert finding in said(service(tmp_path, text))


def test_a_key_given_twice_is_read_and_reported(tmp_path):
    found = inspected(tmp_path, "services:\n  a:\n    image: b\n    image: vllm/vllm-openai\n")
    assert found["services"][0]["is_vllm"]
    assert "line 4: the key 'image' is given twice" in said(found)


def test_a_script(tmp_path):
    found = service(tmp_path, SCRIPT, "serve", PORT="9")
    assert found["engine"] == {
        "model": "org/my model",
        "max_model_len": 32000,
        "speculative_config": {"method": "mtp", "num_speculative_tokens": 3},
        "port": 9,
        "optimization_level": 3,
        "seed": 3,
    }
    assert found["environment"] == {"GENESIS_PATCHES": "P67,P38", "CUDA_VISIBLE_DEVICES": "0,1"}
    assert "FLAGS under a condition" in said(found)
    assert "error" not in said(found)


@pytest.mark.parametrize(
    "line",
    [
        "$ env A=1 nohup /venv/bin/vllm serve m --seed 1 &",
        "A=1 python3.12 -u -m vllm.entrypoints.openai.api_server --model m --seed=1 | tee log",
        "sudo docker run --rm -it --gpus all -eA=1 -p 1:2 vllm/vllm-openai \\ \n m --seed 1",
        "docker run --entrypoint sh -e A=1 any/image -c 'echo hi; vllm serve m --seed $A'",
    ],
)
def test_a_command_line(tmp_path, line):
    found = service(tmp_path, line, "line.txt")
    assert (found["engine"], found["environment"]) == ({"model": "m", "seed": 1}, {"A": "1"})


def test_a_script_is_never_run(tmp_path):
    touch = f"touch {tmp_path}/ran"
    found = service(tmp_path, f"{touch}\nX=`{touch}`\nvllm serve $({touch})", "a.sh")
    assert found["engine"] == {"model": f"$({touch})"}
    assert "stays text" in said(found)
    assert not (tmp_path / "ran").exists()


def test_a_loop_of_extends_through_two_files(tmp_path):
    saved(tmp_path, "b.yml", "services: {b: {extends: {file: ./compose.yml, service: a}}}")
    with pytest.raises(InputError, match="`extends` is a loop: a -> b -> a"):
        service(tmp_path, "services: {a: {extends: {file: b.yml, service: b}}}")
