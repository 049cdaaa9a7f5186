import os

import pytest

from genesis_lab.runs import executor
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.search import ServerSearch
from genesis_lab.studies.ablation.experiment import AblationExperiment
from tests.processes import find_engine_process


@pytest.mark.boot
@pytest.mark.slow
def test_a_server_that_dies_at_work_is_recorded_and_stopped(tmp_path):
    experiment = AblationExperiment.from_keys({"model": "synthetic:tiny-dense", "device": "cpu"})

    def kill_the_engine_then_ask(server):
        find_engine_process(server.process.pid).kill()
        return {"generation": server.client.generate([2, 3], 8)}

    job = Job("timing", "stock", 1, experiment.servers["stock"], kill_the_engine_then_ask)

    class OneJob(ServerSearch):
        experiment_type = AblationExperiment

        def next_jobs(self, experiment, trials):
            return [] if trials else [job]

        def boots_left(self, experiment, trials):
            return 1 - len(trials)

    (trial,) = executor.execute(OneJob(), experiment, tmp_path).trials
    assert (trial.outcome, trial.result) == ("run_failed", {})
    assert "the engine ended without an error of its own" in trial.cause
    assert find_engine_process(os.getpid()) is None
