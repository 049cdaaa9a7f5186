"""All that a notebook calls."""

from genesis_lab.notebook._explore import explore
from genesis_lab.notebook._parameters import check_parameters
from genesis_lab.notebook._release import release
from genesis_lab.notebook._studies import ablation, cliff, optimize, tuning
from genesis_lab.notebook._study import measure, study

__all__ = [
    "ablation",
    "check_parameters",
    "cliff",
    "explore",
    "measure",
    "optimize",
    "release",
    "study",
    "tuning",
]
