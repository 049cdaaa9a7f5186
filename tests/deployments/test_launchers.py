import contextlib
import json
import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from genesis_lab.cli.main import app
from genesis_lab.deployments.bash import unknown
from genesis_lab.deployments.launches.launchers import windows_command
from genesis_lab.deployments.launches.readers import read_launch_file
from genesis_lab.deployments.porting import importing, origin
from genesis_lab.diagnose import inspection
from genesis_lab.errors import InputError
from tests.user_files import findings_text, inspect_content, save_file

DATA = Path(__file__).parent / "launchers"
KINDS = {
    "systemd-a.service": "systemd",
    "llama-swap-a.yaml": "llama_swap",
    "config-yaml-a.yaml": "vllm_config",
    "windows-a.ps1": "powershell",
    "full.ps1": "powershell",
    "full.bat": "batch",
}
MTP = {"method": "mtp", "num_speculative_tokens": 3}
IMAGE = "vllm/vllm-openai:v0.35.0"
RUN = f"docker run {IMAGE} m"
SYNTAX = [*"\n \"'`$\\{}[]():;,|&*!#=-.<>^%@\0", "$(", "@(", "if ", "goto ", "9" * 30]


def sample(name):
    return inspection.inspect(DATA / name, {})["services"]


def service(folder, name, text, **environ):
    (found,) = inspect_content(folder, text, name, **environ)["services"]
    return found


def unit(folder, *lines, name="a.service", **environ):
    return service(folder, name, "\n".join(["[Service]", *lines]), **environ)


def imported(path):
    return yaml.safe_load(importing.experiment(origin.read_origin(path, None, {}), "ablation")[0])


def test_a_unit_gives_its_command_and_variables():
    (found,) = sample("systemd-a.service")
    assert found["engine"] == {
        "model": "/srv/weights/Qwen3.6-27B-int4",
        "kv_cache_dtype": "turboquant_3bit_nc",
        "max_model_len": 131072,
        "speculative_config": MTP,
    }
    assert found["environment"] == {"CUDA_VISIBLE_DEVICES": "0", "GENESIS_PATCHES": "recommended"}


def test_llama_swap_gives_each_model():
    coder, small = sample("llama-swap-a.yaml")
    assert (coder["name"], coder["ports"]) == ("coder", ["5800:8000"])
    assert coder["engine"]["max_model_len"] == 98304
    assert not small["is_vllm"]


def test_a_vllm_config_gets_the_usual_findings():
    (found,) = sample("config-yaml-a.yaml")
    assert found["engine"]["speculative_config"] == MTP
    assert "Switch P67 on" in findings_text(found)


def test_backticks_join_lines():
    (found,) = sample("windows-a.ps1")
    assert found["engine"]["max_model_len"] == 65536
    assert found["mounts"] == [{"source": "D:\\weights", "target": "/weights", "read_only": False}]
    assert "error" not in findings_text(found)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_is_known_by_content_and_can_be_imported(tmp_path, name):
    text = (DATA / name).read_text().replace("\n", "\r\n")
    for other_name in (name.upper(), "launch.txt", "launch"):
        assert inspect_content(tmp_path, text.encode("utf-16"), other_name)["kind"] == KINDS[name]
    assert imported(DATA / name)["engine"]["max_model_len"] >= 65536


@pytest.mark.parametrize("name", ["full.ps1", "full.bat"])
def test_a_windows_script_is_read_as_it_would_run(name):
    (launch,) = read_launch_file(DATA / name, {}).launches
    expected = {"model": "org/model", "max_model_len": 65536, "seed": 3, "speculative_config": MTP}
    assert launch.engine == expected
    assert launch.environment == {"NCCL_P2P_DISABLE": "1", "HEADER": "token <secret>"}
    assert (launch.ports, launch.shm_size) == (["8010:8000"], "8g")
    assert launch.to_host_path("/models/a") == str(DATA / "models" / "a")
    assert {finding.level for finding in launch.findings} <= {"note"}
    assert read_launch_file(DATA / name, {"LENGTH": "7"}).launches[0].engine["max_model_len"] == 7


def test_docker_run_gives_its_shared_memory(tmp_path):
    path = save_file(tmp_path, "a.sh", f"docker run --ipc=host --shm-size 2g {IMAGE} m")
    (launch,) = read_launch_file(path, {}).launches
    assert (launch.ipc, launch.shm_size) == ("host", "2g")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", f"docker run --tmpfs /dev/shm:size=8g {IMAGE} m"),
        ("a.sh", f"docker run --mount type=tmpfs,dst=/dev/shm,tmpfs-size=8g {IMAGE} m"),
        (
            "a.yml",
            f"services:\n  a:\n    image: {IMAGE}\n"
            "    volumes: [{type: tmpfs, target: /dev/shm, tmpfs: {size: 8g}}]",
        ),
        ("a.yml", f"services:\n  a:\n    image: {IMAGE}\n    tmpfs: /dev/shm:size=8g"),
        ("a.yml", f"services:\n  a:\n    image: {IMAGE}\n    tmpfs: ['/dev/shm:size=${{S:-8g}}']"),
    ],
)
def test_a_tmpfs_is_read(tmp_path, name, text):
    (launch,) = read_launch_file(save_file(tmp_path, name, text), {}).launches
    assert launch.tmpfs == ["/dev/shm:size=8g"]


@pytest.mark.parametrize(
    "lines",
    [
        ["ExecStart=-+/bin/vllm serve m \\", "# --seed 1 \\", "; too", "  --seed 3"],
        ["ExecStart=vllm serve old", "ExecStart=", "ExecStart = @/bin/vllm name serve m --seed 3"],
        ['Environment="A=--seed 3" B=1', "Environment=M=m", "ExecStart=vllm serve ${M} $A $NONE"],
        ["Environment=A=--bad", "Environment=", "ExecStart=vllm serve m $A --seed \\x33"],
        ["Environment=S=3", "ExecStart=/bin/bash -lc 'cd /; exec vllm serve m --seed $S'"],
        ["ExecStart=/bin/sh -c 'S=3; vllm serve $${M:-m} --seed $${S}'"],
        ["Environment=S=3", f"ExecStart=/bin/sh -c 'docker rm a; exec {RUN} --seed $S >log'"],
        ["Environment=A_KEY=k", f"ExecStart=sh -c 'docker run -e A=${{A_KEY}} {IMAGE} m --seed 3'"],
        ["ExecStart=/bin/true ; vllm serve m --seed 3", "[Install]", "ExecStart=vllm serve x"],
    ],
)
def test_systemd_syntax(tmp_path, lines):
    assert unit(tmp_path, *lines, M="the shell's")["engine"] == {"model": "m", "seed": 3}


@pytest.mark.parametrize(
    ("arguments", "model"),
    [("${A}", "a b"), ("x$A", "x$A"), ("$$A", "$A"), ("%i/%p/5%%", "big/llm/5%")],
)
def test_systemd_expansion(tmp_path, arguments, model):
    lines = "Environment='A=a b'", f"ExecStart=vllm serve {arguments}"
    assert unit(tmp_path, *lines, name="llm@big.service")["engine"] == {"model": model}


def test_a_secret_in_a_shell_command_hides_no_flag(tmp_path):
    command = "ExecStart=bash -c 'vllm serve m --api-key ${API_KEY} --seed 3'"
    found = unit(tmp_path, "Environment=API_KEY=hunter2", command)
    assert found["engine"] == {"model": "m", "api_key": "<secret>", "seed": 3}


def test_env_files_drop_ins_and_the_working_directory(tmp_path):
    save_file(tmp_path, "env", '; A=0\nA="--seed \\\n3"\nB=$A # kept\nHF_TOKEN=hunter2\n')
    save_file(tmp_path, "work/c.yaml", "model: m")
    drop_in = "[Service]\nExecStart=\nExecStart=vllm serve --config c.yaml $A"
    save_file(tmp_path, "a.service.d/override.conf", drop_in)
    lines = f"EnvironmentFile={tmp_path}/env", "Environment=A=1", "ExecStart=vllm serve old"
    found = unit(tmp_path, *lines, f"WorkingDirectory={tmp_path}/work")
    assert found["engine"] == {"model": "m", "seed": 3}
    assert found["environment"] == {"A": "--seed 3", "B": "$A # kept", "HF_TOKEN": "<secret>"}


@pytest.mark.parametrize(("prefix", "level"), [("", "warning"), ("-", "note")])
def test_a_missing_env_file_leaves_its_variables_unknown(tmp_path, prefix, level):
    lines = f"EnvironmentFile={prefix}{tmp_path}/none", "ExecStart=vllm serve %h/m --seed ${S}"
    found = unit(tmp_path, *lines)
    assert (found["engine"], found["unknown"]) == ({}, {"model": ["%h"], "seed": ["$S"]})
    assert f"{level}: The env file" in findings_text(found)


def test_llama_swap_macros_ports_and_comments(tmp_path):
    text = """
    startPort: 9000
    macros:
      seed: 1
      hf-token: hunter2
      serve: |
        # it's shared
        vllm serve --port ${PORT} --seed ${seed} \\
    models:
      z:
        macros: {seed: 3}
        env: ["A=${hf-token}"]
        cmd: |
          ${serve}
          # ${unused}
          ${env.ROOT}/${MODEL_ID}
      a: {cmd: 'C:\\bin\\vllm.exe serve D:\\m --port ${PORT} --seed ${typo}'}
    """
    z, a = inspect_content(tmp_path, text, "a.yaml", ROOT="/r")["services"]
    assert z["engine"] == {"port": 9001, "seed": 3, "model": "/r/z"}
    assert (z["environment"], z["findings"]) == ({"A": "<secret>"}, [])
    assert a["engine"] == {"model": "D:\\m", "port": 9000}
    assert "error: The macro ${typo} is not defined" in findings_text(a)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ps1", "PS C:\\> wsl -d Ubuntu -- vllm serve m `\n>> --seed 3"),
        ("a.ps1", "wsl bash -lc 'S=3; vllm serve m --seed $S'"),
        ("a.ps1", f"wsl {RUN} --seed 3"),
        ("a.ps1", f'$c = "{RUN}"; $c += " --seed 3"; Invoke-Expression $c'),
        ("a.ps1", f"Start-Process docker -Wait -ArgumentList 'run {IMAGE}', 'm', '--seed', 3"),
        ("a.ps1", f"function Go($A, $S = 1) {{ {RUN} --seed $S }}\ntry {{ Go -S 3 }} catch {{}}"),
        ("a.ps1", f"$c = @{{ Seed = 3 }}\n$id = {RUN} --seed $c.seed"),
        ("a.ps1", f"switch ('B') {{ a {{ $s = 1 }} 'b' {{ $s = 3 }} }}\n{RUN} --seed=$s"),
        ("a.ps1", f"$s = 0; foreach ($i in 1, 2) {{ $s += $i }}\n{RUN} --seed $s"),
        ("a.ps1", f"if (Test-Path a) {{ $s = 3 }} else {{ $s = 3 }}\n{RUN} --seed $s"),
        ("a.ps1", f"if (-not $s) {{ $s = 3 }}\n{RUN} --seed $s"),
        ("a.ps1", f". $PSScriptRoot\\set.ps1\n{RUN} --seed $S"),
        ("a.bat", f'call "%~dp0set.bat"\n{RUN} --seed %S%'),
        ("a.ps1", f"\x1b[93m{RUN}\x1b[0m --seed 3"),
        ("a.txt", f"docker.exe run {IMAGE} m --seed 3"),
        ("a.bat", "wsl.exe -u me vllm serve 'm' --seed 3"),
        ("a.bat", f'start "My server" /min {RUN} --seed 3'),
        ("a.bat", f":again\ncd /d a && {RUN} --seed 3\ngoto again"),
        ("a.bat", f"goto b\n:a\n{RUN} --seed %S%\nexit\n:b\nset /a S=3\ngoto a"),
        ("a.bat", f"set S=1\n(\nset S=3\n)\n{RUN} --seed %S% || exit /b 1"),
    ],
)
def test_windows_syntax(tmp_path, name, text):
    save_file(tmp_path, "set.ps1", "$S = 3")
    save_file(tmp_path, "set.bat", "set S=3")
    found = service(tmp_path, name, text)
    assert found["engine"] == {"model": "m", "seed": 3}
    assert found["findings"] == []


@pytest.mark.parametrize(
    "argument",
    [
        """'{"method":"mtp","num_speculative_tokens":3}'""",
        """'{\\"method\\":\\"mtp\\",\\"num_speculative_tokens\\":3}'""",
        '"{`"method`":""mtp"",`"num_speculative_tokens`":$(1 + 2)}"',
        """@'\n{"method": "mtp",\n"num_speculative_tokens": 3}\n'@""",
        """('{"method":"mtp","num_speculative_tokens":3}' -replace '"', '\\"')""",
        '--% "{\\"method\\": \\"mtp\\", \\"num_speculative_tokens\\": 3}"',
    ],
)
def test_json_in_powershell(tmp_path, argument):
    found = service(tmp_path, "a.ps1", f"{RUN} --speculative-config {argument}")
    assert found["engine"]["speculative_config"] == MTP


@given(st.lists(st.text('ab \\"')))
def test_splitting_undoes_windows_quoting(words):
    assert windows_command.split(subprocess.list2cmdline(words)) == words


@pytest.mark.parametrize(
    ("name", "text", "assumption"),
    [
        ("a.ps1", "$n = 1\nif (Test-Path a) { $n = 2 }\nRUN -tp $n", "Test-Path a=true"),
        ("a.ps1", "RUN -tp $((nvidia-smi -L).Count)", "(nvidia-smi -L).Count=2"),
        ("a.ps1", "$f = @()\nif ($IsLinux) { $f += '-tp', 2 }\nRUN @f", "$IsLinux=true"),
        ("a.ps1", ". ./none.ps1\nRUN -tp $n", "$n=2"),
        ("a.ps1", "$n = 0\nls | ForEach-Object { $n += 1 }\nRUN -tp $n", "$n=2"),
        ("a.ps1", "param([Parameter(Mandatory)]$N)\nRUN -tp $N", "$N=2"),
        ("a.bat", "set N=1\nif exist a set N=2\nRUN -tp %N%", "exist a=true"),
        ("a.bat", "set N=1\nif exist a goto go\nset N=2\n:go\nRUN -tp %N%", "exist a=false"),
        ("a.bat", "set F=--seed 3\nif exist a set F=%F% -tp 2\n" + RUN + " %F%", "exist a=true"),
        ("a.bat", "set /p N=How many? \nRUN -tp %N%", "%N%=2"),
        ("a.bat", "for /f %%i in ('x') do set N=%%i\nRUN -tp %N%", "for /f %i in ('x') do=2"),
    ],
)
def test_what_is_unknown_is_named_and_can_be_assumed(tmp_path, name, text, assumption):
    text = text.replace("RUN", f"{RUN} --seed 3")
    found = service(tmp_path, name, text)
    assert found["engine"] == {"model": "m", "seed": 3}
    assert f" on `{assumption.rpartition('=')[0]}`" in findings_text(found)
    assert "error" not in findings_text(found)
    arguments = ["inspect", str(tmp_path / name), "--json", "--assume", assumption]
    report = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert report["services"][0]["engine"]["tensor_parallel_size"] == 2


def test_unknown_docker_flags_do_not_hide_the_image(tmp_path):
    found = service(tmp_path, "a.ps1", f"docker run (Get-Flags) -p 1:2 (Get-More) {IMAGE} m")
    assert (found["image"], found["ports"], found["engine"]) == (IMAGE, ["1:2"], {"model": "m"})
    assert "`Get-Flags`" in findings_text(found)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "vllm serve m --config conf/c.yaml FLAGS"),
        ("a.sh", f"docker run -v ./conf:/c -w /c {IMAGE} m --config c.yaml FLAGS"),
        ("a.bat", f"docker run -v .\\conf\\c.yaml:/c.yaml {IMAGE} m --config /c.yaml FLAGS"),
        (
            "a.yml",
            f"services:\n a:\n  image: {IMAGE}\n  volumes: [./conf:/c]\n  working_dir: /c\n"
            "  command: m --config c.yaml FLAGS",
        ),
    ],
)
def test_a_config_is_followed_and_flags_win(tmp_path, name, text):
    config = "model: old\nseed: 1\nmax_model_len: 8K\nenable-prefix-caching: off\n"
    save_file(tmp_path, "conf/c.yaml", config + "speculative-config: {method: ngram}")
    path = save_file(tmp_path, name, text.replace("FLAGS", "--seed 3 -sc.model d"))
    keys = imported(path)
    assert keys["model"] == "m"
    assert keys["engine"] == {
        "max_model_len": 8192,
        "enable_prefix_caching": False,
        "seed": 3,
        "speculative_config": {"model": "d"},
    }


def test_a_config_that_no_mount_holds_is_a_warning(tmp_path):
    on_the_host = save_file(tmp_path, "c.yaml", "seed: 3")
    found = service(tmp_path, "a.sh", f"{RUN} --config {on_the_host}")
    assert "seed" not in found["engine"]
    assert "warning: The config" in findings_text(found)


def test_a_config_has_its_faults_named_and_its_secrets_masked(tmp_path):
    text = "model: m\napi-key: hunter2\nenable_prefix_caching: false\nmax-modle-len: 1\n"
    found = service(tmp_path, "c.yaml", text)
    assert found["engine"] == {"model": "m", "api_key": "<secret>", "max_modle_len": 1}
    assert "vLLM ignores `enable_prefix_caching: false`" in findings_text(found)
    assert "nearest match is --max-model-len" in findings_text(found)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.ps1", "$a = 'xx'\n" + '$a = "$a$a"\n' * 40, "expands to over"),
        ("a.ps1", "$a = 1, 2\n" + "$a += $a\n" * 40, "expands to over"),
        ("a.ps1", "function f { f; f }; f", "nested too deeply"),
        ("a.ps1", "$a = 1,2,3,4,5,6\n" + "foreach ($i in $a) {" * 9 + "}" * 9, "5,000 steps"),
        ("a.ps1", "(" * 9999, "nested over"),
        ("a.ps1", "docker run 'a", "never closed"),
        ("a.bat", "set A=xx\n" + "set A=%A%%A%\n" * 40, "expands to over"),
        ("a.bat", ":a\ncall :a", "nested too deeply"),
        ("a.bat", "call a.bat", "nested too deeply"),
        ("a.yml", "macros: {a: '${a}'}\nmodels: {m: {cmd: '${a}'}}", "form a loop"),
        ("a.service", "[Service]\nExecStart=/opt/serve.sh", "give that file instead"),
        ("a.service", "[Service]\n" + "#" * 2**18, "larger than 256 KiB"),
    ],
    ids=lambda value: value[:16],
)
def test_bad_input_is_refused_with_the_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        inspect_content(tmp_path, text, name)


@pytest.mark.parametrize("name", KINDS)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from(SYNTAX))))
def test_a_damaged_file_gives_a_report_or_a_clear_error(tmp_path_factory, name, edits):
    text = (DATA / name).read_text()
    for position, length, replacement in edits:
        start = int(position * len(text))
        text = text[:start] + replacement + text[start + length :]
    with contextlib.suppress(InputError):
        report = inspect_content(tmp_path_factory.getbasetemp(), text, name)
        assert not unknown.holds_unknown(report)
