"""Loads an experiment for the servers that it describes, whichever study it is of."""

from genesis_lab.runs import loader
from genesis_lab.runs.arms import ServerExperiment
from genesis_lab.studies.cliff import experiment


def load(source: str) -> ServerExperiment:
    with loader.opened(source) as keys:
        study = loader.study_of(keys)
    return experiment.load(source) if study == "cliff" else loader.load(source)
