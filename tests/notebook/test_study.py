"""What every study's notebook shares: where runs are found, and what it says of them."""

import os
import shutil
import signal
import threading

import numpy as np
import psutil
import pytest

from genesis_lab import notebook, shipped
from genesis_lab.errors import InputError
from genesis_lab.runs.executor import Interrupted
from genesis_lab.studies import registry
from tests.processes import wait_for

PARAMETERS_CELL = "experiment = None\nout = None\nmodel = None\npatches = None\nrounds = None\n"


@pytest.fixture
def keys(fake_python):
    return {
        "model": "synthetic:tiny-dense",
        "device": "cpu",
        "dummy_weights": True,
        "arms": {"first": {"python": fake_python}, "second": {"python": fake_python}},
        "rounds": 1,
        "workloads": [{"kind": "prose", "requests": 1}],
    }


@pytest.fixture
def project(tmp_path, monkeypatch):
    """JupyterLab works in `notebooks/`."""
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    return tmp_path


def test_an_experiment_may_be_a_dict_and_is_not_changed(keys, project):
    given = keys | {"engine": {"max_model_len": np.int64(512)}, "workloads": ("prose",)}
    run = notebook.ablation(given)
    assert run.frames["boots"]["outcome"].tolist() == ["ok", "ok"]
    assert "Measured into the run folder runs/ablation" in repr(run.answer())
    assert given["workloads"] == ("prose",)


def test_a_dict_is_of_the_notebooks_own_study():
    assert registry.load_experiment({"patches": "P77"}, "cliff").study == "cliff"


@pytest.mark.parametrize(
    ("experiment", "cause"),
    [
        ({"round": 2}, "experiment: unknown key 'round'. The nearest match is 'rounds'"),
        ({"engine": {"seed": object()}}, "not text, a number, a list or a dict"),
        ({"title": "x" * 10**6}, "larger than 64 KiB"),
        ({"cache_gib": 1}, "its study is cliff, not ablation"),
        ({"patches": "recomended"}, "nearest match is 'recommended'"),
        (["quickstart"], "not a list"),
    ],
)
def test_a_bad_dict_names_its_cause(experiment, cause):
    with pytest.raises(InputError, match=cause):
        notebook.ablation(experiment)


def test_paths_as_in_the_readme_work_from_the_notebooks_folder(project):
    shutil.copytree(shipped.RECORDED_QUICKSTART, project / "runs" / "quickstart")
    (project / "experiments").mkdir()
    shutil.copy(shipped.EXPERIMENTS / "quickstart.yaml", project / "experiments")
    replayed = notebook.ablation(out="runs/quickstart")
    assert "Replayed from the run folder ../runs/quickstart" in repr(replayed.speed())
    # The run there is finished, so nothing boots.
    assert "P77 decodes" in repr(notebook.ablation("experiments/quickstart.yaml").answer())


@pytest.mark.parametrize("parameter", ["experiment", "out"])
def test_an_error_says_where_it_looked(parameter, project):
    with pytest.raises(InputError, match="and among the shipped") as raised:
        notebook.ablation(**{parameter: "nowhere/x"})
    assert f"{project}/notebooks/nowhere/x and {project}/nowhere/x" in str(raised.value)


@pytest.mark.parametrize("name", registry.STUDIES)
def test_every_section_of_a_recording_says_so_and_names_it(name):
    recording = registry.find_study(name).recording.name
    run = notebook.study(name, out=recording)
    methods = [method for method in dir(type(run)) if not method.startswith(("_", "raise_"))]
    for shown in (run, run.frames, *(getattr(run, method)() for method in methods)):
        assert f"not measured here: data/{recording}" in repr(shown)
    assert "not measured here" in run.answer()._repr_html_()


def test_an_interrupt_stops_the_server_keeps_the_trials_and_says_how_to_resume(keys, tmp_path):
    keys["arms"]["second"]["env"] = {"FAULT": "hang"}
    children = set(psutil.Process().children())

    def interrupt_the_second_boot():
        wait_for(lambda: any(log.stat().st_size for log in tmp_path.glob("run/trials/002*.log")))
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_the_second_boot).start()
    with pytest.raises(Interrupted) as raised:
        notebook.ablation(keys, tmp_path / "run")
    (shown,) = raised.value._render_traceback_()
    assert f"Finished trials are kept in {tmp_path / 'run'}; run the same cell" in shown
    assert set(psutil.Process().children()) <= children
    assert notebook.ablation(out=tmp_path / "run").frames["boots"]["arm"].tolist() == ["first"]


@pytest.mark.parametrize(
    ("line", "match"), [('patch = "P67"', "'patches'"), ("budget_mins = 5", "'budget_minutes'")]
)
def test_a_misspelling_in_the_parameters_cell_is_named_until_it_is_mended(line, match):
    cells = [PARAMETERS_CELL + line, "notebook.check_parameters(globals())"]
    with pytest.raises(InputError, match=f"nearest match is {match}"):
        notebook.check_parameters({"In": cells})
    notebook.check_parameters({"In": [*cells, PARAMETERS_CELL]})


@pytest.mark.parametrize("line", ['tag = "mine"', 'patch = "P67"\npatches = [patch]'])
def test_a_readers_own_variable_in_that_cell_is_no_misspelling(line):
    assert notebook.check_parameters({"In": ["not python!", PARAMETERS_CELL + line]}) is None


def test_patches_that_cannot_engage_are_refused_and_the_comments_example_is_not(tmp_path):
    with pytest.raises(InputError, match=r"none of these patches can engage.*P65 cannot engage"):
        notebook.ablation(out=tmp_path / "run", patches="P65,P40+P67")
    assert not (tmp_path / "run").exists()

    example = "P77,P77+P82"
    assert example in (shipped.NOTEBOOKS / "ablation.ipynb").read_text()
    experiment = registry.load_experiment("quickstart", patches=example)
    preview = registry.find_study("ablation").search.preview(experiment, None)
    assert "cannot engage" not in " ".join(preview)
