"""All that a notebook calls."""

from genesis_lab.notebook._ablation import ablation, measure
from genesis_lab.notebook._cliff import cliff
from genesis_lab.notebook._parameters import check_parameters
from genesis_lab.notebook._tuning import tuning

__all__ = ["ablation", "check_parameters", "cliff", "measure", "tuning"]
