import os
from types import SimpleNamespace

import pytest

from genesis_lab.runs import executor, loader
from tests.processes import engine_started


@pytest.mark.boot
@pytest.mark.slow
def test_a_server_that_dies_at_work_is_recorded_and_stopped(tmp_path):
    experiment = loader.validated({"model": "synthetic:tiny-dense", "device": "cpu"})

    def kill_the_engine_then_ask(server):
        engine_started(server.process.pid).kill()
        return {"generation": server.client.generate([2, 3], 8)}

    job = executor.Job("timing", "stock", 1, experiment.servers["stock"], kill_the_engine_then_ask)
    study = SimpleNamespace(
        is_valid_result=lambda trial: trial.ok,
        next_jobs=lambda _, trials: [] if trials else [job],
        boots_left=lambda _, trials: 1 - len(trials),
        why_stopped=lambda _, trials: None,
    )
    (trial,) = executor.execute(study, experiment, tmp_path).trials
    assert (trial.outcome, trial.result) == ("run_failed", {})
    assert "the engine ended without an error of its own" in trial.cause
    assert engine_started(os.getpid()) is None
