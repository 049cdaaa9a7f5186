"""The notebook's last cells run under papermill on every run, so they must never raise or warn."""

import json
import warnings
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest

from genesis_lab import shipped
from genesis_lab.studies.frames import frames_of
from scripts import recorded
from tests.studies.cliff.fake_servers import FULL_CONTEXT, FakeServer, FakeServers, run_search


def run_own_analysis(run, monkeypatch):
    """Runs the cells, and returns their variables."""
    monkeypatch.setattr(plt, "show", plt.close)
    variables = {"run": SimpleNamespace(frames=frames_of([run]))}
    for cell in json.loads((shipped.NOTEBOOKS / "cliff.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code" and "own-analysis" in cell["metadata"].get("tags", ()):
            with warnings.catch_warnings(action="error"):
                exec("".join(cell["source"]), variables)
    assert "settings" in variables
    return variables


@pytest.mark.parametrize("name", recorded.names("cliff"))
@pytest.mark.parametrize("boots", [0, 1, None], ids=["no boot", "one boot", "all"])
def test_it_runs_on_a_recording_and_on_its_beginning(name, boots, monkeypatch):
    run = recorded.cliff(name)
    run.trials = run.trials[:boots]
    run_own_analysis(run, monkeypatch)


@pytest.mark.parametrize("longest_boot", [0, FULL_CONTEXT])
@pytest.mark.parametrize("logged", [{}, {"cache_gib": 2.0}], ids=["no sizes", "one size"])
def test_it_runs_where_no_line_can_be_fitted(
    longest_boot, logged, monkeypatch, tmp_path, no_forecast
):
    run = run_search(
        FakeServers(lambda _: FakeServer(longest_boot, 100_000)), utilisation=[0.9, 0.95]
    )
    run.folder = tmp_path
    for trial in run.trials:
        trial.result["figures"] = logged
    run_own_analysis(run, monkeypatch)


def test_it_runs_where_the_two_lines_never_cross(monkeypatch, tmp_path, no_forecast):
    run = run_search(FakeServers(lambda _: FakeServer(FULL_CONTEXT, 100_000)), cache_gib=[2, 3])
    run.folder = tmp_path
    for trial in run.trials:
        trial.result["figures"] = {"cache_gib": trial.result["setting"]}
    run_own_analysis(run, monkeypatch)


def test_its_crossing_lies_between_the_last_safe_cache_and_the_first_that_crashes(monkeypatch):
    variables = run_own_analysis(recorded.cliff("cliff-27b-best"), monkeypatch)
    # cliff-27b, which it has not seen, crashes with 2.77 GiB.
    assert 2.67 < variables["crossing_gib"] < 2.77
