from pathlib import Path

import pandas as pd

from genesis_lab.report import server_frames
from genesis_lab.report.provenance import provenance
from genesis_lab.report.summary import Summary
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.search import ServerSearch
from genesis_lab.studies.study import Study
from tests.studies.toy.experiment import ToyExperiment


class ToySearch(ServerSearch):
    experiment_type = ToyExperiment

    def next_jobs(self, experiment, trials):
        booted = {trial.arm for trial in trials}
        arms = [arm for arm in experiment.servers if arm not in booted]
        return [Job("boot", arm, None, experiment.servers[arm], lambda _: {}) for arm in arms[:1]]

    def boots_left(self, experiment, trials):
        return len(experiment.servers) - len(trials)


def summarise(run):
    headline = f"{len(run.trials)} arms booted"
    return Summary(
        run.experiment.title, headline, [], provenance(run), pd.DataFrame(), lambda: None
    )


STUDY = Study(
    search=ToySearch(),
    notebook=Path(__file__).with_name("toy.ipynb"),
    summarise=summarise,
    frames=[server_frames.BOOTS],
    parameters=("model",),
)
