"""`export --format same` on the launchers other than bash, which are read back to check them."""

import shutil
from pathlib import Path

import pytest

from genesis_lab.deployments.porting import importing, origin
from tests.deployments.same_format import (
    ARMS,
    changed_lines,
    export_same,
    measured_server,
    messages,
)
from tests.user_files import save_file

LAUNCHERS = Path(__file__).parent / "launchers"
NAMES = sorted(path.name for path in LAUNCHERS.iterdir())
PATCHES = {"patches": ["P67"]}
SWAP = """\
macros:
  serve: vllm serve --port ${PORT} --max-model-len 4096
models:
  # Both use the macro.
  first:
    cmd: ${serve} org/first --seed 1
    env:
      - "CUDA_VISIBLE_DEVICES=0"
  second:
    cmd: >
      ${serve} org/second
      --seed 1
"""


def copied(folder, name):
    return Path(shutil.copy(LAUNCHERS / name, folder))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("arm", ARMS)
def test_the_edited_file_imports_as_the_arm(tmp_path, name, arm):
    keys = ARMS[arm] | ({"patches": []} if name.startswith("config") else {})
    result = export_same(copied(tmp_path, name), keys)
    assert "No edit" not in messages(result)
    found = origin.read_origin(save_file(tmp_path, f"new-{name}", result.text), None, {})
    measured = measured_server(tmp_path)
    assert importing.measurable(found) == measured.engine
    assert found.launch.environment.get("GENESIS_PATCHES") == measured.variables.get(
        "GENESIS_PATCHES"
    )
    assert "hunter2" not in "".join(result.diff)


@pytest.mark.parametrize("name", NAMES)
def test_the_users_own_launch_gives_an_empty_diff(tmp_path, name):
    result = export_same(copied(tmp_path, name), None)
    assert (result.text, result.diff) == ((LAUNCHERS / name).read_bytes().decode(), [])


def test_a_unit_gets_a_line_for_a_variable_and_escapes_its_specifiers(tmp_path):
    path = save_file(tmp_path, "a.service", "[Service]\nExecStart=/bin/vllm serve a\n")
    result = export_same(path, {"env": {"VLLM_NOTE": "100%h of $A"}})
    assert changed_lines(result) == ["+Environment='VLLM_NOTE=100%%h of $A'"]


@pytest.mark.parametrize(
    ("service", "lines"),
    [
        ("first", ['+      - "GENESIS_PATCHES=P67"']),
        ("second", ['+    env: ["GENESIS_PATCHES=P67"]']),
    ],
)
def test_llama_swap_gives_the_variable_to_one_model(tmp_path, service, lines):
    result = export_same(save_file(tmp_path, "swap.yaml", SWAP), PATCHES, service=service)
    assert changed_lines(result) == lines


def test_a_macro_that_another_model_uses_is_overridden_and_not_changed(tmp_path):
    path = save_file(tmp_path, "swap.yaml", SWAP)
    result = export_same(path, {"engine": {"max_model_len": 2048}}, service="second")
    assert changed_lines(result) == ["+      --max-model-len 2048"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "a.ps1",
            "vllm serve a `\r\n  --seed 1\r\n",
            "$env:GENESIS_PATCHES = 'P67'\r\nvllm serve a `\r\n  --seed 1 `\r\n"
            "  --speculative-config.method mtp --speculative-config.num_speculative_tokens 3\r\n",
        ),
        (
            "a.bat",
            "@echo off\r\nvllm serve a --seed 1\r\n",
            '@echo off\r\nset "GENESIS_PATCHES=P67"\r\nvllm serve a --seed 1 '
            "--speculative-config.method mtp --speculative-config.num_speculative_tokens 3\r\n",
        ),
    ],
)
def test_a_windows_script_gets_no_json_and_keeps_its_line_ends(tmp_path, name, text, expected):
    speculation = {"method": "mtp", "num_speculative_tokens": 3}
    path = save_file(tmp_path, name, text.encode("utf-16"))
    arm = PATCHES | {"engine": {"speculative_config": speculation}}
    assert export_same(path, arm).text == expected


def test_a_units_command_goes_on_across_a_comment(tmp_path):
    old = "[Service]\nExecStart=/bin/vllm serve a \\\n# --enforce-eager\n  --seed 1\n"
    result = export_same(save_file(tmp_path, "a.service", old), {"engine": {"max_num_seqs": 2}})
    assert result.text == old.replace("--seed 1", "--seed 1 \\\n  --max-num-seqs 2")


def test_a_variable_reaches_a_command_within_wsl(tmp_path):
    result = export_same(save_file(tmp_path, "a.bat", "wsl vllm serve a\n"), PATCHES)
    assert result.text == "wsl env GENESIS_PATCHES=P67 vllm serve a\n"


def test_powershell_keeps_the_bom_that_its_text_needs(tmp_path):
    path = save_file(tmp_path, "a.ps1", "# café\nvllm serve a --seed 1\n".encode("utf-16"))
    result = export_same(path, {"engine": {"seed": 2}})
    assert result.text == "\ufeff# café\nvllm serve a --seed 2\n"
    assert len(changed_lines(result)) == 2


def test_a_vllm_config_cannot_hold_patches_so_it_becomes_a_command(tmp_path):
    result = export_same(copied(tmp_path, "config-yaml-a.yaml"), PATCHES)
    assert "GENESIS_PATCHES=P67 \\\nvllm serve" in result.text
    assert "differ in GENESIS_PATCHES." in messages(result)
