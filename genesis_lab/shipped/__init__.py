"""The notebooks, experiments and recorded runs that install with the package.

In a checkout these folders are links to those at its top.
"""

from pathlib import Path

_HERE = Path(__file__).parent
EXPERIMENTS = _HERE / "experiments"
NOTEBOOKS = _HERE / "notebooks"
DATA = _HERE / "data"
RECORDED_QUICKSTART = DATA / "quickstart"
RECORDED_CLIFF = DATA / "cliff-27b-best"
RECORDED_TUNING = DATA / "tune-attention"
RECORDED_OPTIMIZE = DATA / "optimize-27b"
RECORDED_FULL_CONTEXT = DATA / "cliff-27b-recommended"
