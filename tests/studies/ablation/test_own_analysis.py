import pytest

from genesis_lab import notebook
from scripts import recorded
from tests.made_up import made_up_run, sections_of
from tests.own_analysis import run_cells


@pytest.mark.parametrize("name", recorded.names("ablation"))
@pytest.mark.slow
def test_it_plots_every_request_of_a_recording(name):
    variables = run_cells("ablation", notebook.ablation(out=name))
    plotted = sum(len(line.get_ydata()) for line in variables["ax"].lines)
    assert plotted == len(variables["requests"]) > 0
    assert variables["forest"].get_suptitle() == "A title of your own"


@pytest.mark.parametrize("dead", [[], ["stock"], ["stock", "$"]])
def test_it_runs_with_odd_names_and_failed_boots(dead):
    keys = {"arms": {"stock": {}, r"$\nope{$": {}}, "rounds": 1}
    variables = run_cells("ablation", sections_of(made_up_run(keys, dead=dead)))
    assert variables["results"] == []
