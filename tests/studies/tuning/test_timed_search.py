"""The search and the final, on a fake GPU: CI has none, and none is wrong or slow on demand."""

import math
from types import SimpleNamespace

import pytest

from genesis_lab import notebook
from genesis_lab.catalogue import tuning_table
from genesis_lab.errors import InputError
from genesis_lab.runs import executor
from genesis_lab.studies import registry
from genesis_lab.studies.tuning import candidates, search, tables
from genesis_lab.studies.tuning.experiment import TuningExperiment
from genesis_lab.studies.tuning.search import SEARCH
from genesis_lab.studies.tuning.workers.process import Failure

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
        self.station = self
        tally = {"compilers": 1, "builds": 0, "cached_builds": 0}
        self.compilers = SimpleNamespace(submit=None, tally=lambda: tally)

    def microseconds(self, settings):
        distance = sum(abs(math.log2(settings[knob] / best)) for knob, best in BEST.items())
        return 1.0 if settings == CHEAT else 10 + distance

    def error(self, problem, settings):
        return 0.5 if settings == CHEAT and problem.context >= self.cheat_is_wrong_from else 1e-3

    def call(self, problem, task, argument, cutoff_us=None, slow=False):
        if task == "screen":
            return self.microseconds(argument), 1e-3
        if task == "race":
            return [[self.microseconds(settings)] * 3 for settings in argument], {
                "stock": [100.0] * 3
            }
        if argument != "stock":
            raise Failure("no such kernel on this card")
        return 1000

    def set_up(self, task):
        return {"name": "Card", "architecture": 86, "shared_bytes": 10**5, "bytes_per_second": 1e9}

    def facts(self, problem):
        return {"default": DEFAULT, "bytes_read": 1000, "rivals": ["broken", "stock"]}

    def list_builds(self, problem, settings):
        return []

    def close(self):
        pass


@pytest.fixture(autouse=True)
def fake_gpu(monkeypatch, tmp_path):
    card = SimpleNamespace(name="Card", driver="1", bytes_by_process=dict)
    monkeypatch.setattr(search.gpus, "visible", lambda _: [card])
    monkeypatch.setattr(search, "Bench", FakeBench)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


def tune(folder, budget_minutes=None, **keys):
    return executor.execute(
        SEARCH, TuningExperiment.from_keys({}, **keys), folder / "run", budget_minutes
    )


@pytest.mark.parametrize(("wrong_from", "cause"), [(0, "off by 50.0%"), (10**5, "131,072 tokens")])
def test_the_fastest_candidate_loses_if_it_is_wrong_at_any_context(
    tmp_path, monkeypatch, wrong_from, cause
):
    monkeypatch.setattr(FakeBench, "cheat_is_wrong_from", wrong_from)
    run = registry.open_run(tune(tmp_path, **SMALL).folder)
    (cheat,) = (candidate for candidate in run.tried(0) if candidate.settings == CHEAT)
    assert (cheat.outcome, cheat.microseconds) == ("wrong", None) and cause in cheat.cause
    assert [entry.settings for entry in tables.entries(run)] == [BEST]


def test_the_same_candidate_wins_if_it_is_right(tmp_path, monkeypatch):
    monkeypatch.setattr(FakeBench, "cheat_is_wrong_from", math.inf)
    assert [entry.settings for entry in tables.entries(tune(tmp_path, **SMALL))] == [CHEAT]


def test_slow_candidates_are_dropped_and_a_broken_rival_is_reported(tmp_path):
    run = tune(tmp_path, rows=4)
    slowest = max(run.tried(0), key=lambda candidate: candidate.microseconds or 0)
    assert slowest.outcome == "dropped"
    (result,) = tables.results(run)
    assert result.speedups() == pytest.approx({"default": 1.2, "stock": 10})
    assert "no such kernel on this card" in repr(notebook.tuning(out=run.folder).failures())


def test_optuna_comes_near_the_best_in_a_thirtieth_of_the_space(tmp_path):
    run = tune(tmp_path, rows=4, grid=dict.fromkeys(BEST, "all"), max_candidates=140)
    assert run.rig["search"] == candidates.OPTUNA and candidates.space_size(run.plan.space) == 4200
    assert len(run.candidates) == 140
    times = [candidate.microseconds or 20 for candidate in run.tried(0)]
    assert sum(times[-40:]) < 0.95 * sum(times[:40])
    assert min(times) <= 10.5


def test_a_run_that_is_out_of_time_resumes_and_refuses_another_grid(tmp_path):
    stopped = tune(tmp_path, 1e-9, **SMALL)
    assert len(stopped.candidates) == 1 and not search.is_finished(stopped)
    assert "unfinished" in repr(notebook.tuning(out=stopped.folder).answer())
    with pytest.raises(InputError, match="another experiment"):
        tune(tmp_path, rows=4)
    assert [tuning_pass.candidates for tuning_pass in tune(tmp_path, **SMALL).sittings] == [1, 8]


def test_measuring_installs_the_winner_and_a_replay_does_not(tmp_path):
    user_table = tmp_path / "genesis-lab" / "tuning.json"
    notebook.tuning(out=tune(tmp_path, rows=4).folder).table()
    assert not user_table.exists()
    assert "Wrote 1 entry for Card" in repr(notebook.tuning(out=tmp_path / "run", rows=4).table())
    assert [entry.settings for entry in tuning_table.read(user_table)] == [BEST]
