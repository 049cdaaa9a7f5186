"""Which study runs an ablation's design."""

from genesis_lab.runs.executor import Study
from genesis_lab.runs.experiment import Experiment
from genesis_lab.studies import ablation, blame


def of(experiment: Experiment) -> Study:
    return blame if experiment.design == "blame" else ablation
