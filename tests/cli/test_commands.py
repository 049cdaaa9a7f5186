import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from genesis_lab import shipped
from genesis_lab.catalogue.registry import all_patches
from genesis_lab.cli import explain
from tests.processes import assert_all_end, find_engine_process, wait_for

COMMAND = str(Path(sys.executable).with_name("genesis-lab"))
TINY = "model: synthetic:tiny-dense\ndevice: cpu\npatches: P77"

# What these do depends on a user's own values, traffic or model. Each has tests of its own.
UNMEASURED = {"P18b", "P31", "P41", "P68", "P69", "P70", "P71", "P75", "P91", "P107"}
UNMEASURED |= {"PN8", "PN11", "PN16"}


def cli(*arguments, **variables):
    env = os.environ | variables
    return subprocess.run([COMMAND, *map(str, arguments)], env=env, capture_output=True, text=True)


def test_patches_as_json_alone_with_warnings_apart():
    process = cli("patches", "--json", GENESIS_PATCHES="p67", GENESIS_ENABLE_P4O="1")
    rows = {row["id"]: row for row in json.loads(process.stdout)}
    assert rows["P67"] == {
        "id": "P67",
        "name": "tq-multi-query-kernel",
        "flag": "GENESIS_ENABLE_P67_TQ_MULTI_QUERY_KERNEL",
        "status": "live",
        "enabled": True,
        "reason": "GENESIS_PATCHES lists P67",
    }
    assert [id_ for id_, row in rows.items() if row["enabled"]] == ["P67", "P67b"]
    assert "GENESIS_ENABLE_P4O does nothing" in process.stderr


@pytest.mark.parametrize("patch", all_patches().values(), ids=lambda patch: patch.id)
def test_explain_gives_the_flag_and_a_measurement(patch):
    text = " ".join(explain.explanation(patch.id.lower()).split())
    if patch.retired:
        assert patch.flag in text and "Evidence" in text and "Switch on" not in text
        return
    measurement = "no recorded run" if patch.id in UNMEASURED else "(measured|timed) on"
    assert f"{patch.flag}=1" in text and re.search(measurement, text)


def test_help_imports_no_heavy_library():
    heavy = {"torch", "vllm", "pandas", "numpy", "matplotlib", "httpx"}
    process = cli("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "typer" in imported
    assert not heavy & imported


def test_explain_prints_the_explanation():
    assert cli("explain", "p67").stdout == explain.explanation("P67") + "\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explain", "P777"], "nearest match is 'P77'"),
        (["run", "quikstart"], "nearest match is 'quickstart'"),
        (["run", "quickstart", "--model", "synthetic:tiny"], "nearest match is 'synthetic:tiny-"),
        (["run", "quickstart", "--budget-minutes", "0"], "positive number"),
        (["run", "quickstart", "--rows", "4"], "--rows means nothing to the ablation"),
        (["run", "tune-attention", "--formats", "k8v5"], "nearest match is 'turboquant_k8v4'"),
        (["serve", "tune-attention"], "its study is tuning"),
        (["serve", "quickstart", "--arm", "P7"], "nearest match is 'P77'"),
    ],
    ids=str,
)
def test_bad_input_exits_2_with_one_line(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process = cli(*arguments)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert cause in process.stderr
    assert not list(tmp_path.iterdir())


def test_run_prints_the_finding_and_writes_a_report_that_stands_alone(tmp_path):
    folder = shutil.copytree(shipped.RECORDED_QUICKSTART, tmp_path / "my run")
    process = cli("run", "quickstart", "--out", folder)
    assert process.returncode == 0, process.stderr
    assert "P77" in process.stdout and f"Report: {folder / 'report.html'}" in process.stdout
    page = (folder / "report.html").read_text()
    assert "data:image/png" in page and "Output passed" in page
    assert not re.search(r"<(script|link)[^>]+(src|href)=", page)
    assert str(tmp_path) not in page + (folder / "report.ipynb").read_text()
    assert (folder / "figures" / "ablation.svg").is_file()


@pytest.mark.boot
def test_ctrl_c_during_a_boot_leaves_no_process(tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    with subprocess.Popen([COMMAND, "run", "tiny.yaml"], cwd=tmp_path) as command:
        wait_for(lambda: find_engine_process(command.pid), seconds=300)
        descendants = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    assert_all_end(descendants)
    assert not list(tmp_path.glob("runs/tiny/trials/*.json"))


@pytest.mark.boot
def test_serve_answers_behind_the_key_on_loopback_and_reports_a_crash(tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(
            [COMMAND, "serve", tmp_path / "tiny.yaml"],
            env=os.environ | {"VLLM_API_KEY": "made-up-key"},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as command,
    ):
        try:
            url = re.search(
                r"\(arm P77\) at (http://127\.0\.0\.1:\d+/v1)", command.stdout.readline()
            )

            def complete(seed, key="made-up-key"):
                body = {"prompt": "abc", "max_tokens": 12, "top_k": 20, "seed": seed}
                headers = {"Authorization": f"Bearer {key}"}
                return httpx.post(f"{url[1]}/completions", json=body, headers=headers, timeout=120)

            assert complete(1, key="other").status_code == 401
            one, again, two = (complete(seed).json()["choices"][0]["text"] for seed in (1, 1, 2))
            assert one == again != two
            descendants = psutil.Process(command.pid).children(recursive=True)
            find_engine_process(command.pid).kill()
            assert command.wait(120) == 1
        finally:
            command.kill()
    assert_all_end(descendants)
    assert "genesis-lab: the server failed" in (tmp_path / "log").read_text()
