"""`export --format same` on bash scripts and compose files, checked with real bash."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from genesis_lab.cli.main import app
from genesis_lab.deployments.launches import flags
from genesis_lab.deployments.porting import exporting
from genesis_lab.errors import InputError
from tests.deployments.real_bash import STAND_IN, started_by
from tests.deployments.same_format import (
    ARMS,
    changed_lines,
    experiment_with,
    export_same,
    measured_server,
    messages,
)
from tests.user_files import save_file

SCRIPTS = Path(__file__).parent / "scripts"
STYLES = sorted(path.name for path in SCRIPTS.iterdir())
PATCHES = {"patches": ["P67"]}


def run_in_bash(folder, text, **environ):
    """Returns the options, variables and image with which the script starts vLLM."""
    for program in ("docker", "python3"):
        save_file(folder, f"bin/{program}", STAND_IN).chmod(0o755)
    words, variables = started_by(folder, ["bash", save_file(folder, "new.sh", text)], environ)
    image = next((word for word in words if word.startswith(("vllm/", "genesis-lab"))), None)
    if image:
        docker_flags, words = words[: words.index(image)], words[words.index(image) + 1 :]
        given = [docker_flags[i + 1] for i, word in enumerate(docker_flags) if word == "-e"]
        variables = dict(entry.split("=", 1) for entry in given if "=" in entry)
    engine, findings = flags.parse_engine_args([w for w in words if "entrypoints" not in w])
    assert findings == []
    return engine, variables, image


def export_script(folder, text, arm, **keys):
    return export_same(save_file(folder, "serve.sh", text), arm, **keys)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("arm", ARMS)
def test_the_script_starts_the_arm_and_keeps_its_comments(tmp_path, style, arm):
    old = (SCRIPTS / style).read_text()
    result = export_script(tmp_path, old, ARMS[arm])
    measured = measured_server(tmp_path)
    engine, variables, _ = run_in_bash(tmp_path, result.text)
    old_engine = run_in_bash(tmp_path, old)[0]
    own = {
        name: old_engine[name]
        for name in ("model", "host", "port", "api_key")
        if name in old_engine
    }
    assert engine == measured.engine | own
    assert variables.items() >= measured.variables.items()
    assert variables.get("GENESIS_PATCHES") == measured.variables.get("GENESIS_PATCHES")
    assert result.text.split("\n")[0] == old.split("\n")[0]
    for line in old.splitlines():
        assert line.partition("# ")[2] in result.text
    assert "No edit" not in messages(result)


@pytest.mark.parametrize("style", STYLES)
def test_the_users_own_launch_gives_an_empty_diff(tmp_path, style):
    old = (SCRIPTS / style).read_text()
    result = export_script(tmp_path, old, None)
    assert (result.text, result.diff) == (old, [])


def test_a_compose_file_is_edited_as_by_the_compose_format(tmp_path):
    path = Path(shutil.copy(SCRIPTS.parent / "composes/folded.yml", tmp_path))
    unchanged = export_same(path, None, service="llm")
    assert (unchanged.text, unchanged.diff) == (path.read_text(), [])
    source = experiment_with(path, PATCHES, service="llm")
    same, compose = (
        exporting.export_arm(source, name, {}, into=path, service="llm")
        for name in ("same", "compose")
    )
    assert same == compose


def test_a_default_is_changed_and_its_variable_still_works(tmp_path):
    old = (SCRIPTS / "continued.sh").read_text()
    result = export_script(tmp_path, old, {"engine": {"max_model_len": 1000}})
    assert changed_lines(result) == ['-LENGTH="${LENGTH:-32768}"', '+LENGTH="${LENGTH:-1000}"']
    assert run_in_bash(tmp_path, result.text, LENGTH="777")[0]["max_model_len"] == 777


def test_a_variable_that_the_shell_sets_is_written_out_with_a_note(tmp_path):
    old = (SCRIPTS / "continued.sh").read_text()
    old = old.replace('LENGTH="${LENGTH:-32768}"\n', "")
    result = export_script(
        tmp_path, old, {"engine": {"max_model_len": 900}}, environ={"LENGTH": "700"}
    )
    assert "+  --max-model-len 900 \\" in result.diff
    assert "no longer reads LENGTH" in messages(result)


@pytest.mark.parametrize(
    ("style", "lines"),
    [
        ("continued.sh", ["-  --enforce-eager \\", "+  --block-size 32 \\"]),
        ("array.sh", ["-  --enforce-eager", "+  --block-size=32"]),
    ],
)
def test_options_come_and_go_in_the_scripts_layout(tmp_path, style, lines):
    arm = {"engine": {"enforce_eager": None, "block_size": 32}}
    result = export_script(tmp_path, (SCRIPTS / style).read_text(), arm)
    assert [line for line in changed_lines(result) if "GENESIS" not in line] == lines


def test_patches_in_docker_get_our_image_and_other_commands_keep_theirs(tmp_path):
    result = export_script(tmp_path, (SCRIPTS / "docker.sh").read_text(), PATCHES)
    assert changed_lines(result) == [
        '-  "$IMAGE" org/model \\',
        "+  -e GENESIS_PATCHES=P67 \\",
        "+  genesis-lab org/model \\",
    ]
    assert "docker build" in messages(result)


def test_docker_loses_what_patches_vllm_and_pulls_no_local_image(tmp_path):
    old = (
        "docker run --pull always -v /x/a.py:/usr/lib/dist-packages/vllm/a.py --entrypoint bash "
        "vllm/vllm-openai:v0.27.0 -c 'python3 /patch_x.py && vllm serve org/model --seed 1'\n"
    )
    result = export_script(tmp_path, old, PATCHES | {"engine": {"max_num_seqs": 2}})
    assert result.text == (
        "docker run -e GENESIS_PATCHES=P67 --pull=never --entrypoint bash "
        "genesis-lab -c 'true && vllm serve org/model --seed 1 --max-num-seqs 2'\n"
    )
    assert "a.py" in messages(result)
    assert "/patch_x.py" in messages(result)


def test_a_drafter_on_the_host_is_mounted(tmp_path):
    drafter = save_file(tmp_path, "drafter/config.json", "{}").parent
    speculation = {"method": "dflash", "model": str(drafter), "num_speculative_tokens": 7}
    old = (SCRIPTS / "docker.sh").read_text()
    result = export_script(tmp_path, old, {"engine": {"speculative_config": speculation}})
    assert f"-v {drafter}:/mnt/1/drafter:ro" in result.text
    assert run_in_bash(tmp_path, result.text)[0]["speculative_config"]["model"] == "/mnt/1/drafter"


def test_another_server_of_the_script_stays_as_it_is(tmp_path):
    old = "export A=1\nN=4\nvllm serve a --max-num-seqs $N &\nvllm serve b --max-num-seqs $N\n"
    arm = PATCHES | {"engine": {"max_num_seqs": 2}}
    assert changed_lines(export_script(tmp_path, old, arm, service="vllm")) == [
        "-vllm serve a --max-num-seqs $N &",
        "+GENESIS_PATCHES=P67 vllm serve a --max-num-seqs 2 &",
    ]


def test_every_branch_that_may_start_vllm_is_edited(tmp_path):
    old = "if [ -t 1 ]; then\n  vllm serve a --seed 1\nelse\n  vllm serve a --seed 1 >log\nfi\n"
    result = export_script(tmp_path, old, PATCHES | {"engine": {"seed": 2, "max_num_seqs": 3}})
    assert result.text.count("GENESIS_PATCHES=P67 vllm serve a --seed 2 --max-num-seqs 3") == 2


@pytest.mark.parametrize(
    "start",
    [
        'COMMAND=(vllm serve a --seed 1)\n"${COMMAND[@]}"',
        'COMMAND="vllm serve a --seed 1"\neval "$COMMAND"',
        'bash -c "vllm serve a --seed 1"',
    ],
)
def test_a_start_within_a_string_or_an_array_is_edited(tmp_path, start):
    result = export_script(tmp_path, f"#!/bin/bash\nset -e\n{start}\n", ARMS["more"])
    engine, variables, _ = run_in_bash(tmp_path, result.text)
    assert engine == measured_server(tmp_path).engine | {"model": "a"}
    assert variables == {"GENESIS_PATCHES": "P67,P38"}
    assert result.text.startswith("#!/bin/bash\nset -e\n")


def test_a_new_option_does_not_depend_on_a_branch(tmp_path):
    old = 'if [ -z "$BARE" ]; then\n  A+=(--seed 1)\nfi\nvllm serve a "${A[@]}"\n'
    result = export_script(tmp_path, old, {"engine": {"max_num_seqs": 2}})
    assert run_in_bash(tmp_path, result.text, BARE="1")[0] == {"model": "a", "max_num_seqs": 2}


@pytest.mark.parametrize("rest", ["", " # last", " >log 2>&1 &"])
def test_the_last_option_goes_with_its_line(tmp_path, rest):
    old = f"vllm serve a \\\n  --enforce-eager{rest}\necho done\n"
    result = export_script(tmp_path, old, {"engine": {"enforce_eager": None}})
    assert result.text == f"vllm serve a{rest}\necho done\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("other/vllm:1 vllm serve a", "--entrypoint= genesis-lab vllm serve a"),
        ("--entrypoint /start.sh other/vllm:1 a", "genesis-lab a"),
    ],
)
def test_the_entrypoint_suits_the_new_image(tmp_path, old, new):
    result = export_script(tmp_path, f"docker run --gpus all {old}\n", PATCHES)
    assert result.text == f"docker run --gpus all -e GENESIS_PATCHES=P67 {new}\n"


def test_an_image_of_another_release_alone_gets_a_warning_and_no_edit(tmp_path):
    result = export_script(tmp_path, "docker run vllm/vllm-openai:latest a\n", None)
    assert result.diff == []
    assert "may hold another release" in messages(result)


def test_a_stray_crlf_does_not_spread(tmp_path):
    result = export_script(tmp_path, "#!/bin/sh\n# pasted\r\nvllm serve a\n", PATCHES)
    assert run_in_bash(tmp_path, result.text)[0] == {"model": "a"}


def test_a_variable_gets_past_sudo(tmp_path):
    result = export_script(tmp_path, "export A=1\nsudo vllm serve a\n", PATCHES)
    assert result.text == "export A=1\nsudo env GENESIS_PATCHES=P67 vllm serve a\n"


def test_a_branch_keeps_a_command_when_its_variable_goes(tmp_path):
    old = "if true; then\nexport GENESIS_PATCHES=P67\nfi\nvllm serve a\n"
    _, variables, _ = run_in_bash(tmp_path, export_script(tmp_path, old, {}).text)
    assert variables == {}


@pytest.mark.parametrize("style", STYLES)
def test_shell_syntax_in_a_value_stays_text(tmp_path, style):
    hostile = "it's $(touch ran) `touch ran` \"; # $HOME"
    old = (SCRIPTS / style).read_text()
    result = export_script(tmp_path, old, {"env": {"VLLM_NOTE": hostile}})
    assert run_in_bash(tmp_path, result.text)[1]["VLLM_NOTE"] == hostile
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "key",
    ["hunter2", "\\\n  hunter2", '"${KEY:-hunter2}"', "first hunter2", "'hunter2 and more'"],
)
def test_a_secret_stays_in_the_script_and_out_of_the_diff(tmp_path, key):
    old = f"HF_TOKEN=hunter2 vllm serve a --api-key {key} --seed 1\n"
    result = export_script(tmp_path, old, {"engine": {"seed": 2}})
    assert result.text == old.replace("--seed 1", "--seed 2")
    assert result.diff
    assert "hunter2" not in json.dumps([result.diff, result.findings])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_script_as_people_save_it_keeps_its_line_ends(tmp_path, encoding, line_end):
    old = (SCRIPTS / "continued.sh").read_text()
    expected = export_script(tmp_path, old, ARMS["more"])
    result = export_script(tmp_path, old.replace("\n", line_end).encode(encoding), ARMS["more"])
    assert result.text == expected.text.replace("\n", line_end)
    assert result.diff == expected.diff


def test_a_pasted_command_becomes_one_that_bash_runs(tmp_path):
    result = export_script(tmp_path, "$ vllm serve a \\ \n  --seed 1", {"engine": {"seed": 2}})
    assert run_in_bash(tmp_path, result.text)[0] == {"model": "a", "seed": 2}


def test_a_setting_out_of_reach_gives_a_command_and_a_warning(tmp_path):
    save_file(tmp_path, "flags.sh", "FLAGS=--enforce-eager\n")
    old = "source ./flags.sh\nvllm serve a $FLAGS --seed 1\n"
    result = export_script(tmp_path, old, {"engine": {"enforce_eager": None}})
    assert run_in_bash(tmp_path, result.text)[0] == {"model": "a", "seed": 1}
    assert "warning: No edit of serve.sh" in messages(result)
    assert "differ in --enforce-eager." in messages(result)
    assert result.diff == []


def test_nothing_is_run_or_written_while_edits_are_tried(tmp_path):
    old = "touch ran\necho x > written\nvllm serve a --seed 1\n"
    assert export_script(tmp_path, old, ARMS["more"]).diff
    assert {path.name for path in tmp_path.iterdir()} == {"serve.sh", "experiment.yaml"}
    assert (tmp_path / "serve.sh").read_text() == old


def test_bad_flags_are_refused_with_their_cause(tmp_path):
    path = save_file(tmp_path, "serve.sh", "vllm serve a\n")
    source = experiment_with(path, PATCHES)
    with pytest.raises(InputError, match="Name that with --into"):
        exporting.export_arm(source, "same", {})
    with pytest.raises(InputError, match="starts none"):
        exporting.export_arm(source, "same", {}, into=path, image="mine")


@pytest.mark.parametrize("mode", [0o700, 0o600])
def test_the_command_keeps_the_files_mode(tmp_path, mode):
    path = save_file(tmp_path, "serve.sh", "#!/bin/sh\nvllm serve a\n")
    path.chmod(mode)
    out = tmp_path / "new.sh"
    arguments = [experiment_with(path, PATCHES), "--into", str(path), "--out", str(out)]
    result = CliRunner().invoke(app, ["export", *arguments, "--format", "same"])
    assert result.exit_code == 0, result.output
    assert out.read_text() == "#!/bin/sh\nGENESIS_PATCHES=P67 vllm serve a\n"
    assert out.stat().st_mode & 0o777 == mode
