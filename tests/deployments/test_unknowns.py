"""Which branch of a script is read, and what only the machine knows."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from genesis_lab.cli.main import app
from genesis_lab.diagnose import inspection
from genesis_lab.errors import InputError
from tests.user_files import findings_text, inspect_content, save_file

DATA = Path(__file__).parent
MTP = {"method": "mtp", "num_speculative_tokens": 3}
PROBE = """\
cards=$(nvidia-smi -L | wc -l)
if [ "$cards" -gt 2 ]; then linked=0
elif nvidia-smi nvlink -s | grep -q GB; then linked=1
elif [ -e /dev/p2p ]; then linked=1
else linked=0; fi
if [ $linked = 0 ]; then export NCCL_P2P_DISABLE=1; slow=--disable-custom-all-reduce; fi
vllm serve m $slow
"""


def read_script(folder, text):
    (service,) = inspect_content(folder, text, "a.sh")["services"]
    return service


def read_entrypoint(folder, script, **keys):
    service = {"image": "vllm/vllm-openai", "entrypoint": ["bash", "-c", script]} | keys
    return inspect_content(folder, json.dumps({"services": {"s": service}}), "a.yml")["services"][0]


def test_the_branch_that_the_variables_choose_is_read():
    (branch,) = inspection.inspect(DATA / "composes/branch-a.yml", {})["services"]
    assert branch["engine"]["speculative_config"] == MTP
    assert "error: A TurboQuant cache with speculation" in findings_text(branch)
    (under_if,) = inspection.inspect(DATA / "composes/spec_under_if.yml", {})["services"]
    assert under_if["engine"]["speculative_config"] == MTP
    assert under_if["environment"] == {"W4A8": "0"}


@pytest.mark.parametrize(("environ", "caching"), [({}, True), ({"REUSE": "no"}, False)])
def test_a_substitution_is_worked_out(environ, caching):
    (service,) = inspection.inspect(DATA / "launchers/substitution-a.sh", environ)["services"]
    assert (service["engine"]["enable_prefix_caching"], service["findings"]) == (caching, [])


def test_a_script_with_the_wrong_parser_is_told_the_right_one():
    (service,) = inspection.inspect(DATA / "launchers/wrong-parser-a.sh", {})["services"]
    assert "Use --tool-call-parser qwen3_coder" in findings_text(service)


def test_what_the_branches_agree_on_is_known(tmp_path):
    text = "if [ -d /x ]; then n=2; s=3; else n=1; s=3; fi; vllm serve m -tp $n --seed $s"
    service = read_script(tmp_path, text)
    assert service["engine"] == {"model": "m", "seed": 3}
    assert service["unknown"] == {"tensor_parallel_size": ["[ -d /x ]"]}
    assert "--tensor-parallel-size, which depends on `[ -d /x ]`" in findings_text(service)


def test_a_branch_that_only_exits_starts_nothing(tmp_path):
    text = "n=1; if nvidia-smi; then n=2; else echo none; exit 1; fi; vllm serve m -tp $n"
    assert read_script(tmp_path, text)["engine"] == {"model": "m", "tensor_parallel_size": 2}


@pytest.mark.parametrize(
    "arguments",
    [
        "$(cat model) --max-model-len $(( $(nproc) * 1024 ))",
        "m --enable-auto-tool-choice --tool-call-parser $(cat parser)",
        "m --enable-auto-tool-choice $(cat flags) value",
        """m --speculative-config "{\\"num_speculative_tokens\\": $(nproc)}" """,
    ],
)
def test_what_is_unknown_is_no_error(tmp_path, arguments):
    service = read_script(tmp_path, f"vllm serve {arguments}")
    assert service["unknown"]
    assert not re.search("error:|names no model", findings_text(service))


@pytest.mark.parametrize(
    ("text", "engine", "env"),
    [
        ("[ -f 'a b' ] && n=2; vllm serve m -tp ${n:-1}", {"tensor_parallel_size": 2}, None),
        ("vllm serve m --seed $(date +%s | cut -c1)", {"seed": 7}, None),
        (PROBE, None, None),
    ],
)
def test_import_spells_out_the_flags_that_settle_it(tmp_path, text, engine, env):
    command = ["import", str(save_file(tmp_path, "a.sh", text))]
    refusal = CliRunner().invoke(app, command).exception
    assert isinstance(refusal, InputError)
    spelt = re.search(r"ive (--assume .*) \(", str(refusal))[1].replace("VALUE", "7")
    keys = yaml.safe_load(CliRunner().invoke(app, [*command, *shlex.split(spelt)]).stdout)
    assert (keys.get("engine"), keys.get("env")) == (engine, env)


def test_one_setting_settles_the_others_of_its_way(tmp_path):
    path = save_file(tmp_path, "a.sh", PROBE)
    (service,) = inspection.inspect(path, {}, ["disable_custom_all_reduce=true"])["services"]
    assert (service["environment"], service["unknown"]) == ({"NCCL_P2P_DISABLE": "1"}, {})


def test_an_unknown_that_no_run_measures_does_not_stop_an_import(tmp_path):
    path = save_file(tmp_path, "a.sh", "export STAMP=$(date); vllm serve m --port $(cat port)")
    shown = CliRunner().invoke(app, ["import", str(path)])
    assert shown.exit_code == 0 and "Not known here: --port, STAMP" in shown.stderr


def test_a_script_that_stops_on_its_variables_is_not_imported(tmp_path):
    script = '[ -n "$$MODEL" ] || exit 1\nvllm serve "$$MODEL"'
    assert "exits at line 1" in findings_text(read_entrypoint(tmp_path, script))
    refusal = CliRunner().invoke(app, ["import", str(tmp_path / "a.yml")]).exception
    assert "exits at line 1" in str(refusal)


def test_a_sourced_file_is_followed_through_the_mounts(tmp_path):
    script = "source /etc/conf/a.sh; vllm serve m --seed $${SEED:-1}"
    missing = read_entrypoint(tmp_path, script, volumes=["./conf:/etc/conf"])
    assert missing["engine"]["seed"] == 1
    assert "taken to set nothing: /etc/conf/a.sh" in findings_text(missing)
    save_file(tmp_path, "conf/a.sh", "SEED=3\r\n")
    assert read_entrypoint(tmp_path, script, volumes=["./conf:/etc/conf"])["engine"]["seed"] == 3


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("trap 'LEN=8192' ERR; nvidia-smi", "the trap on ERR"),
        ("set -e; trap -- shorten debug EXIT", "the trap on DEBUG"),
        ("shopt -s expand_aliases\nalias short='LEN=8192'\nshort", "the alias short"),
    ],
)
def test_a_trap_or_an_alias_that_may_change_the_launch_is_named(tmp_path, lines, named):
    service = read_script(tmp_path, f"LEN=4096\n{lines}\nvllm serve m --max-model-len $LEN")
    assert f"may change the launch: {named}." in findings_text(service)


@pytest.mark.parametrize(
    "line",
    [
        "trap 'kill 0' EXIT INT TERM",
        "set -e; trap 'echo failed' ERR",
        "trap - ERR; trap '' DEBUG; trap -p RETURN; trap",
        "alias ll='ls -l'",
    ],
)
def test_the_usual_traps_and_unused_aliases_get_no_warning(tmp_path, line):
    assert read_script(tmp_path, f"{line}\nvllm serve m")["findings"] == []


def test_a_container_does_not_source_the_hosts_files(tmp_path):
    host_file = save_file(tmp_path, "vars.sh", "SEED=3")
    service = read_entrypoint(tmp_path, f". {host_file}; vllm serve m --seed $${{SEED:-1}}")
    assert service["engine"]["seed"] == 1


def test_a_masked_secret_does_not_hide_the_next_flag(tmp_path):
    save_file(tmp_path, ".env", "API_KEY=hunter2")
    service = read_entrypoint(tmp_path, "vllm serve m --api-key ${API_KEY} --seed 3")
    assert service["engine"] == {"model": "m", "api_key": "<secret>", "seed": 3}


@pytest.mark.parametrize(
    "loop",
    [
        "while true; do vllm serve m; sleep 5; done",
        "until vllm serve m; do ((tries++)); done",
        "for try in 1 2 3; do vllm serve m && break; done",
    ],
)
def test_a_loop_that_restarts_the_server_starts_it_once(tmp_path, loop):
    assert read_script(tmp_path, loop)["engine"] == {"model": "m"}
