"""Resuming and refusing. Real boots are in tests/notebooks/test_live_ablation.py."""

import json
import os
import sys

import pytest

from genesis_lab.catalogue import tuning_table
from genesis_lab.errors import InputError
from genesis_lab.runs import executor, folder, rig
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.server import local
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import rounds as study
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.search import SEARCH
from tests.made_up import finish

KEYS = {"model": "synthetic:tiny-dense", "device": "cpu", "patches": "P77", "rounds": 1}


@pytest.fixture(autouse=True)
def every_boot_dies(monkeypatch):
    monkeypatch.setattr(local, "VLLM_SERVE", [sys.executable, "-c", "raise ValueError('no room')"])


def execute(path, budget_minutes=None, **changes):
    return executor.execute(
        SEARCH, AblationExperiment.from_keys(KEYS | changes), path, budget_minutes
    )


@pytest.fixture
def half_done(tmp_path):
    """A run in which stock has booted and P77 has not."""
    experiment = AblationExperiment.from_keys(KEYS | {"dummy_weights": True})
    here = rig.describe("cpu", []) | {"tuning_tables": {"P77": rig.tuning_tables(os.environ)}}
    run = ServerRun(tmp_path, experiment, here, None, folder.now())
    run.save()
    run.add(finish(study.next_jobs(experiment, [])[0], 1))
    return run


def test_dead_boots_are_kept_and_tried_again_on_resuming(tmp_path):
    execute(tmp_path)
    execute(tmp_path)
    trials = registry.open_run(tmp_path).trials
    assert [trial.arm for trial in trials] == ["stock", "P77"] * 2
    assert {(t.outcome, t.cause) for t in trials} == {("boot_failed", "ValueError: no room")}
    assert all((tmp_path / "trials" / f"{trial.id}.log").stat().st_size for trial in trials)


def test_a_tuning_table_that_changed_between_rounds_is_refused(half_done, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(half_done.folder))
    tuning_table.add_to_user_table([tuning_table.Entry("card", "k", {"rows": 1}, {})], os.environ)
    with pytest.raises(InputError, match=r"tuning_tables\.P77 was"):
        execute(half_done.folder, dummy_weights=True)


def test_resuming_runs_only_what_is_missing(half_done):
    run = execute(half_done.folder, dummy_weights=True, title="free to change")
    assert [trial.arm for trial in run.trials] == ["stock", "P77"]
    assert registry.open_run(half_done.folder).experiment.title == "free to change"


def test_a_time_budget_stops_between_boots(tmp_path):
    assert len(execute(tmp_path, budget_minutes=1e-6).trials) == 1


def test_another_experiment_is_not_mixed_in(half_done):
    with pytest.raises(InputError, match=r"another experiment: engine\.seed was None and is 1"):
        execute(half_done.folder, dummy_weights=True, engine={"seed": 1})


def test_another_rig_is_not_mixed_in(half_done):
    half_done.rig["libraries"]["torch"] = "1.0"
    half_done.save()
    with pytest.raises(InputError, match=r"libraries\.torch was '1\.0'"):
        execute(half_done.folder, dummy_weights=True)


def test_a_second_writer_is_refused(tmp_path):
    with folder.locked(tmp_path), pytest.raises(InputError, match="another run is writing"):
        execute(tmp_path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": "synthetic:tiny"}, "nearest match"),
        ({"card_gib": 24}, "on the CPU"),
        ({"engine": {"dtype": "bfloat16"}}, "float32 or float16"),
        ({"device": "cuda", "engine": {"tensor_parallel_size": 64}}, "needs 64 GPU"),
    ],
)
def test_what_cannot_run_fails_before_anything_is_written(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        execute(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_secrets_in_the_shell_do_not_reach_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "hunter2-hunter2")
    leak = "import os; raise ValueError(os.environ['VLLM_API_KEY'])"
    monkeypatch.setattr(local, "VLLM_SERVE", [sys.executable, "-c", leak])
    assert execute(tmp_path).trials[0].cause == "ValueError: <secret>"
    assert not any("hunter2" in path.read_text() for path in tmp_path.rglob("*") if path.is_file())


def test_a_later_format_and_a_damaged_trial_are_named(half_done):
    header = half_done.folder / "run.json"
    (half_done.folder / "trials" / "002-x.json").write_text('{"id": ')
    with pytest.raises(InputError, match=r"002-x\.json is damaged"):
        registry.open_run(half_done.folder)
    header.write_text(json.dumps({"format": folder.FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade genesis-lab"):
        registry.open_run(half_done.folder)
