"""What a cliff study says of its model and its cost before any boot."""

import pytest

from genesis_lab import notebook
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.server import models
from genesis_lab.studies import registry
from genesis_lab.studies.cliff.experiment import CliffExperiment
from genesis_lab.studies.cliff.search import SEARCH
from scripts import recorded
from tests.cli.test_commands import cli

LONG_PROMPT = {
    "model": "synthetic:qwen3.6-27b",
    "dummy_weights": True,
    "device": "cuda",
    "target": 120_000,
    "ceilings": "prompt",
    "refine": 0,
}


def test_patches_alone_name_the_model_and_the_cost_before_the_first_boot(
    tmp_path, monkeypatch, capsys
):
    printed_before_boot = []

    def interrupt(run, label):
        printed_before_boot.append(capsys.readouterr().out)
        raise KeyboardInterrupt

    # Every boot begins by making its log.
    monkeypatch.setattr(ServerRun, "new_log", interrupt)
    with pytest.raises(KeyboardInterrupt):
        notebook.cliff(out=tmp_path / "run", patches="recommended")
    (printed,) = printed_before_boot
    assert f"Model: {models.DEFAULT}, on the " in printed
    assert "Boots: about 8. Time: roughly " in printed
    assert "No model was named" in printed


def test_a_dry_run_counts_the_boot_for_real_use_and_writes_nothing(tmp_path):
    done = cli("run", "cliff-quickstart", "--dry-run", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert "Boots: about 9. Time: roughly " in done.stdout and "soak come on top" in done.stdout
    assert "No model was named" not in done.stdout
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("keys", "cost"),
    [
        # Each boot takes 150 s, and each request 120.3 s.
        ({}, "about 2. Time: roughly 10 min"),
        ({"confirm": False}, "about 1. Time: roughly 5 min"),
        ({"ceilings": "boot"}, "about 2. Time: roughly 5 min"),
        ({"ceilings": "concurrent", "repeats": 2}, "about 2. Time: roughly 38 min"),
        ({"cache_gib": [3, 4]}, "about 4. Time: roughly 19 min"),
    ],
)
def test_the_time_counts_boots_and_probes(keys, cost, no_forecast):
    experiment = CliffExperiment.from_keys(LONG_PROMPT | keys)
    assert cost in SEARCH.preview(experiment, None)[1]


def test_a_resumed_run_goes_by_its_own_boots(no_forecast):
    run = recorded.cliff("cliff-27b")
    assert SEARCH.preview(run.experiment, run) == ["Nothing is left to boot."]
    del run.trials[2:]
    assert SEARCH.preview(registry.load_experiment("cliff-27b"), run)[1] == (
        "Boots: about 4. Time: roughly 5 min, going by the boots and probes so far."
    )
