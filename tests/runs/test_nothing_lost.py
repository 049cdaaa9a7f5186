"""After each fault, finished trials are intact and the run resumes."""

import errno
import os
import subprocess
import sys

import psutil
import pytest

from genesis_lab import notebook
from genesis_lab.errors import InputError
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import tables
from genesis_lab.studies.ablation.report import findings
from tests.processes import assert_all_end, wait_for


@pytest.fixture
def experiment(tmp_path, fake_python):
    """Each arm's `python` is a script that runs the fake server."""

    def write(second=None, **more):
        arms = {
            "first": {"python": fake_python},
            "second": {"python": fake_python} | (second or {}),
        }
        keys = {"model": "synthetic:tiny-dense", "device": "cpu", "dummy_weights": "true"}
        keys |= {"arms": arms, "rounds": 1, "workloads": [{"kind": "prose", "requests": 1}]}
        (tmp_path / "experiment.yaml").write_text(repr(keys | more))
        return tmp_path / "experiment.yaml", tmp_path / "run"

    return write


def outcomes(run):
    return [(trial.arm, trial.outcome) for trial in run.trials]


def files(place):
    return {path.name: path.read_bytes() for path in place.glob("trials/*.json")}


@pytest.mark.parametrize(("fault", "cause"), [("hang", "silent for 5 s"), ("cut", "stopped after")])
def test_a_hung_server_and_a_cut_stream(experiment, monkeypatch, fault, cause):
    source, place = experiment(timeout_seconds=5)
    notebook.measure(source, place, budget_minutes=1e-6)
    finished = files(place)
    with monkeypatch.context() as faulty:
        faulty.setenv("FAULT", fault)
        assert cause in notebook.measure(source, place).trials[-1].cause
    run = notebook.measure(source, place)
    assert outcomes(run) == [("first", "ok"), ("second", "run_failed"), ("second", "ok")]
    assert finished.items() <= files(place).items()


def test_a_full_disk(experiment, monkeypatch):
    source, place = experiment()
    fsync = os.fsync

    def until_a_trial_is_saved(descriptor):
        if files(place):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with (
        monkeypatch.context() as full,
        pytest.raises(InputError, match=r"No space left.* are kept"),
    ):
        full.setattr(os, "fsync", until_a_trial_is_saved)
        notebook.measure(source, place)
    assert outcomes(registry.open_run(place)) == [("first", "ok")]
    assert not list(place.rglob("*.tmp"))
    assert outcomes(notebook.measure(source, place)) == [("first", "ok"), ("second", "ok")]


def test_kill_9(experiment):
    source, place = experiment(rounds=3)
    script = "import sys; from genesis_lab import notebook; notebook.measure(*sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", script, source, place]) as sweep:
        wait_for(lambda: any(p.stat().st_size for p in place.glob("trials/002*.log")), seconds=60)
        with pytest.raises(InputError, match="another run is writing"):
            notebook.measure(source, place)
        family = psutil.Process(sweep.pid).children(recursive=True)
        sweep.kill()
    assert_all_end(family)
    finished, run = files(place), notebook.measure(source, place)
    assert finished and finished.items() <= files(place).items()
    assert len({(trial.arm, trial.round) for trial in run.trials}) == len(run.trials) == 6


def test_an_answer_that_stops_short_is_flagged(experiment):
    shown = notebook.ablation(*experiment({"env": {"FAULT": "short"}}))
    assert "second was flagged: stopped short" in repr(shown.answer())
    assert "first" not in repr(shown.flags())


def test_changed_prompts_are_not_mixed_in(experiment, tmp_path):
    (tmp_path / "own.jsonl").write_text('"one"')
    source, place = experiment(workloads=[{"kind": "file", "file": str(tmp_path / "own.jsonl")}])
    notebook.measure(source, place, budget_minutes=1e-6)
    (tmp_path / "own.jsonl").write_text('"two"')
    with pytest.raises(InputError, match=r"inputs\.own\.jsonl was"):
        notebook.measure(source, place)


@pytest.mark.parametrize(("tokens", "is_flagged"), [(256, True), (8, False)])
def test_a_compile_is_flagged_in_a_timed_request_and_not_before(experiment, tokens, is_flagged):
    run = notebook.measure(*experiment({"env": {"COMPILES_AT": tokens}}))
    said = "second was flagged: a kernel compiled inside a timed request (_slow)."
    assert any(line.endswith(said) for line in findings.sentences(run)) == is_flagged
    assert tables.flags(run)["arm"].tolist() == ["second"] * is_flagged
