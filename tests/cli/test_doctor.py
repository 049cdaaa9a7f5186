from pathlib import Path

import pytest

from genesis_lab.catalogue import drift
from genesis_lab.cli.doctor import examine


def test_a_healthy_install_has_no_problems():
    text, is_healthy = examine({"GENESIS_PATCHES": "P15"}, as_report=False)
    assert is_healthy and "P61c, P15" in text and "vllm 0.35.0" in text and "none, in " in text


@pytest.mark.parametrize(
    ("environ", "problem"),
    [
        ({"GENESIS_PATCHES": "P71,P82"}, "A server would not boot"),
        ({"GENESIS_ENABLE_P41_CACHE": "1"}, "nearest match"),
        ({"VLLM_PLUGINS": "other"}, "VLLM_PLUGINS leaves out"),
    ],
    ids=["conflict", "misspelt", "plugins"],
)
def test_each_problem_is_named(environ, problem):
    text, is_healthy = examine(environ, as_report=False)
    assert not is_healthy and problem in text.partition("Problems")[2]


def test_drift_is_shown_and_is_a_problem_once_the_patch_is_on(monkeypatch):
    name = "vllm.config.utils:hash_config"
    monkeypatch.setitem(drift.recorded_fingerprints()["code"], name, "older")
    text, is_healthy = examine({}, as_report=False)
    assert is_healthy and f"P41: {name} has changed" in text
    assert not examine({"GENESIS_PATCHES": "P41"}, as_report=False)[1]


def test_the_report_has_no_secret_or_home_path_and_stays_one_block():
    environ = {
        "VLLM_API_KEY": "hunter2",
        "HF_TOKEN": "made-up-token",
        "GENESIS_P41_REDIS_URL": "redis://:hunter3@127.0.0.1",
        "VLLM_CACHE_ROOT": f"{Path.home()}/made-up-token\n```\n# Title",
    }
    text, _ = examine(environ, as_report=True)
    assert not any(word in text for word in ("hunter", "made-up-token", f"{Path.home()}/"))
    assert "VLLM_CACHE_ROOT=~/" in text
    assert [line for line in text.splitlines() if line.startswith("`")] == ["```text", "```"]
