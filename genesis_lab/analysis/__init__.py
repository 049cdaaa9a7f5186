"""The public names for a reader's own analysis."""

from genesis_lab.stats.effects import effects
from genesis_lab.studies.frames import load_frames

__all__ = ["effects", "load_frames"]
