"""All that a notebook calls."""

from genesis_lab.notebook._ablation import ablation, measure
from genesis_lab.notebook._cliff import cliff
from genesis_lab.notebook._explore import explore
from genesis_lab.notebook._parameters import check_parameters
from genesis_lab.notebook._release import release
from genesis_lab.notebook._tuning import tuning

__all__ = ["ablation", "check_parameters", "cliff", "explore", "measure", "release", "tuning"]
