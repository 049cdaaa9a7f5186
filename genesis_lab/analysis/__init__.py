"""Pure functions from a run's trials to tables and verdicts."""

from genesis_lab.stats.effects import effects

__all__ = ["effects"]
