"""The notebooks, experiments and recorded runs that install with the package.

In a checkout these folders are links to those at its top.
"""

from pathlib import Path

_HERE = Path(__file__).parent
EXPERIMENTS = _HERE / "experiments"
NOTEBOOKS = _HERE / "notebooks"
RECORDED_QUICKSTART = _HERE / "data" / "quickstart"
RECORDED_CLIFF = _HERE / "data" / "cliff-27b"
RECORDED_TUNING = _HERE / "data" / "tune-attention"
RECORDED_FULL_CONTEXT = _HERE / "data" / "cliff-27b-recommended"
