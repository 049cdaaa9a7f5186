"""Which study runs an ablation's design."""

from genesis_lab.runs.executor import Study
from genesis_lab.studies.ablation import blame, search
from genesis_lab.studies.ablation.experiment import AblationExperiment


def of(experiment: AblationExperiment) -> Study:
    return blame if experiment.design == "blame" else search
