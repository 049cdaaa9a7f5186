"""The search and the final, on a fake GPU."""

import math

import pytest

from genesis_lab import notebook
from genesis_lab.catalogue import tuning_table
from genesis_lab.errors import InputError
from genesis_lab.studies import registry
from genesis_lab.studies.tuning import candidates, search, tables
from tests.studies.tuning.fake_bench import BEST, CHEAT, SMALL, FakeBench, tune

pytestmark = pytest.mark.usefixtures("fake_gpu")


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
    assert [tuning_pass.candidates for tuning_pass in tune(tmp_path, **SMALL).passes] == [1, 8]


def test_measuring_installs_the_winner_and_a_replay_does_not(tmp_path):
    user_table = tmp_path / "genesis-lab" / "tuning.json"
    notebook.tuning(out=tune(tmp_path, rows=4).folder).table()
    assert not user_table.exists()
    assert "Wrote 1 entry for Card" in repr(notebook.tuning(out=tmp_path / "run", rows=4).table())
    assert [entry.settings for entry in tuning_table.read(user_table)] == [BEST]
