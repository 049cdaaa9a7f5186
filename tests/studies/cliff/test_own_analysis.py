from types import SimpleNamespace

import pytest

from genesis_lab.studies.frames import frames_of
from scripts import recorded
from tests.own_analysis import run_cells
from tests.studies.cliff.fake_servers import FULL_CONTEXT, FakeServer, FakeServers, run_search


def run_own_analysis(run):
    variables = run_cells("cliff", SimpleNamespace(frames=frames_of([run])))
    assert "settings" in variables
    return variables


@pytest.mark.parametrize("name", recorded.names("cliff"))
@pytest.mark.parametrize("boots", [0, 1, None], ids=["no boot", "one boot", "all"])
def test_it_runs_on_a_recording_and_on_its_beginning(name, boots):
    run = recorded.cliff(name)
    run.trials = run.trials[:boots]
    run_own_analysis(run)


@pytest.mark.parametrize("longest_boot", [0, FULL_CONTEXT])
@pytest.mark.parametrize("logged", [{}, {"cache_gib": 2.0}], ids=["no sizes", "one size"])
def test_it_runs_where_no_line_can_be_fitted(longest_boot, logged, tmp_path, no_forecast):
    run = run_search(
        FakeServers(lambda _: FakeServer(longest_boot, 100_000)), utilisation=[0.9, 0.95]
    )
    run.folder = tmp_path
    for trial in run.trials:
        trial.result["figures"] = logged
    run_own_analysis(run)


def test_it_runs_where_the_two_lines_never_cross(tmp_path, no_forecast):
    run = run_search(FakeServers(lambda _: FakeServer(FULL_CONTEXT, 100_000)), cache_gib=[2, 3])
    run.folder = tmp_path
    for trial in run.trials:
        trial.result["figures"] = {"cache_gib": trial.result["setting"]}
    run_own_analysis(run)


def test_its_crossing_lies_between_the_last_safe_cache_and_the_first_that_crashes():
    variables = run_own_analysis(recorded.cliff("cliff-27b-best"))
    # cliff-27b, which it has not seen, crashes with 2.77 GiB.
    assert 2.67 < variables["crossing_gib"] < 2.77
