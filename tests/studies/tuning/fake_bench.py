"""A bench with a fake GPU: CI has none, and no real one is wrong or slow on demand."""

import math
from types import SimpleNamespace

from genesis_lab.runs import executor
from genesis_lab.studies.tuning.experiment import TuningExperiment
from genesis_lab.studies.tuning.search import SEARCH
from genesis_lab.studies.tuning.workers.process import WorkerError

BEST = {
    "tile_tokens": 32,
    "max_rows": 16,
    "warps": 2,
    "stages": 5,
    "programs_per_multiprocessor": 4,
}
DEFAULT = BEST | {"tile_tokens": 64, "warps": 4}
SMALL = {"rows": 4, "grid": BEST | {"tile_tokens": [32, 64, 128], "warps": [2, 4, 8]}}
CHEAT = BEST | {"tile_tokens": 128, "warps": 8}


class FakeBench:
    """Time grows with the distance from BEST, except that CHEAT is much the fastest."""

    device = "cuda"
    cheat_is_wrong_from = 0

    def __init__(self, timeout, target_architecture):
        self.worker = self
        tally = {"compilers": 1, "builds": 0, "cached_builds": 0}
        self.compilers = SimpleNamespace(submit=None, build_counts=lambda: tally)

    def microseconds(self, settings):
        distance = sum(abs(math.log2(settings[knob] / best)) for knob, best in BEST.items())
        return 1.0 if settings == CHEAT else 10 + distance

    def error(self, problem, settings):
        return 0.5 if settings == CHEAT and problem.context >= self.cheat_is_wrong_from else 1e-3

    def call(self, problem, task, argument, cutoff_us=None, slow=False):
        if task == "screen":
            return self.microseconds(argument), 1e-3
        if task == "time_finalists":
            return [[self.microseconds(settings)] * 3 for settings in argument], {
                "stock": [100.0] * 3
            }
        if argument != "stock":
            raise WorkerError("no such kernel on this card")
        return 1000

    def set_up(self, task):
        return {"name": "Card", "architecture": 86, "shared_bytes": 10**5, "bytes_per_second": 1e9}

    def problem_info(self, problem):
        return {"default": DEFAULT, "bytes_read": 1000, "rivals": ["broken", "stock"]}

    def list_builds(self, problem, settings):
        return []

    def close(self):
        pass


def tune(folder, budget_minutes=None, **keys):
    """Measures into `folder / "run"`, and returns the run."""
    return executor.execute(
        SEARCH, TuningExperiment.from_keys({}, **keys), folder / "run", budget_minutes
    )
