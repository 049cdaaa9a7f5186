from typing import Literal

from genesis_lab.runs.servers.experiment import ServerExperiment


class ToyExperiment(ServerExperiment):
    study: Literal["toy"] = "toy"


EXPERIMENT = ToyExperiment
