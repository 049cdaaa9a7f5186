"""The sections and pictures that `tuning.ipynb` shows, and its cells of the reader's analysis."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from genesis_lab import notebook, shipped
from genesis_lab.errors import InputError
from genesis_lab.runs.executor import Interrupted
from genesis_lab.studies.tuning import search
from tests.own_analysis import run_cells
from tests.studies.tuning.fake_bench import BEST, DEFAULT, SMALL, FakeBench, tune

PICTURES = ["heat_maps", "times", "bandwidth"]
RECORDINGS = sorted(folder.name for folder in shipped.DATA.glob("tune-*"))


def panel_titles(picture):
    return [title for ax in picture.figure.axes if (title := ax.get_title(loc="left"))]


def texts(ax):
    return " ".join(" ".join(text.get_text() for text in ax.texts).split())


@pytest.mark.parametrize("method", PICTURES)
@pytest.mark.parametrize("shapes", [2, [2], np.int64(2)], ids=repr)
def test_a_picture_takes_one_shape_or_a_list(method, shapes):
    assert panel_titles(getattr(notebook.tuning(), method)(shapes)) == ["Shape 2: rows=4"]


@pytest.mark.parametrize("method", PICTURES)
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ("1", "'1' is not a whole number"),
        (1.5, "1.5 is not a whole number"),
        (True, "True is not a whole number"),
        (None, "None is not a whole number"),
        ([1, [2]], r"\[2\] is not a whole number"),
        (0, "numbered 1 to 2"),
        ([1, 3], "numbered 1 to 2"),
    ],
    ids=repr,
)
def test_any_other_shapes_are_refused(method, shapes, message):
    with pytest.raises(InputError, match=message):
        getattr(notebook.tuning(), method)(shapes)


@pytest.mark.parametrize("method", PICTURES)
@pytest.mark.parametrize("name", ["tune-attention", "tune-marlin"])
def test_a_picture_draws_in_the_readers_axes_and_saves_nothing(tmp_path, method, name):
    folder = shutil.copytree(shipped.DATA / name, tmp_path / "run")
    figure = Figure()
    other, ax = figure.subplots(1, 2)
    picture = getattr(notebook.tuning(out=folder), method)(ax=ax)
    assert picture.figure is figure and figure.axes == [other, ax]
    assert ax.has_data() and not other.has_data()
    assert not figure.get_suptitle() and not panel_titles(picture)
    assert picture.png.startswith(b"\x89PNG")
    assert not (folder / "figures").exists()


def test_a_drawing_in_the_readers_axes_names_its_shape_and_unit():
    sections = notebook.tuning()
    grid, times = Figure().subplots(1, 2)
    sections.heat_maps(2, ax=grid)
    sections.times(2, ax=times)
    assert "Shape 2: rows=4. Microseconds per call at 32,768 tokens" in texts(grid)
    assert times.get_legend().get_title().get_text() == "Shape 2: rows=4"
    assert times.get_ylabel() == "Time per call (µs)"


@pytest.mark.parametrize("method", PICTURES)
def test_one_axes_refuses_two_shapes_that_each_need_a_panel(method):
    with pytest.raises(InputError, match="room for one shape"):
        getattr(notebook.tuning(), method)([1, 2], ax=Figure().add_subplot())


@pytest.mark.usefixtures("fake_gpu")
@pytest.mark.parametrize("method", PICTURES)
def test_a_shared_gpu_is_named_in_the_readers_axes_too(tmp_path, monkeypatch, method):
    gpu = SimpleNamespace(name="Card", driver="1", bytes_by_process=lambda: {1: 2**30})
    monkeypatch.setattr(search.gpus, "list_visible", lambda _: [gpu])
    ax = Figure().add_subplot()
    getattr(notebook.tuning(out=tune(tmp_path, **SMALL).folder), method)(ax=ax)
    assert "another process was using" in texts(ax)


@pytest.mark.usefixtures("fake_gpu")
@pytest.mark.parametrize("method", PICTURES)
def test_a_shape_that_has_not_been_reached_is_not_replaced_by_another(tmp_path, method):
    for _ in range(2):
        run = tune(tmp_path, 1e-9, rows=[1, 4], grid=DEFAULT)
    draw = getattr(notebook.tuning(out=run.folder), method)
    assert panel_titles(draw()) == ["Shape 1: rows=1"]
    assert draw(2).is_empty


@pytest.mark.usefixtures("fake_gpu")
def test_an_untimed_run_has_nothing_to_show_of_times(tmp_path):
    sections = notebook.tuning(SMALL, tmp_path / "run", architecture=8.6)
    for section in (sections.times(), sections.bandwidth(1), sections.table()):
        assert section.is_empty and "GPU" in repr(section)
    assert not sections.candidates().is_empty
    assert "Registers per thread" in sections.heat_maps().figure.get_supxlabel()
    assert "dropped" not in repr(sections.answer())


@pytest.mark.usefixtures("fake_gpu")
def test_the_rival_is_named_in_the_title_when_the_default_failed(tmp_path, monkeypatch):
    monkeypatch.setattr(FakeBench, "error", lambda bench, problem, settings: settings == DEFAULT)
    sections = notebook.tuning({"rows": 4, "grid": BEST}, tmp_path / "run")
    assert sections.times().caption == "The winner is 10.00x as fast as stock"


def test_the_answer_says_what_dropped_means():
    answer = repr(notebook.tuning().answer())
    assert "346 dropped" in answer
    assert "dropped candidate gave the right output, but took over 1.3 times as long" in answer


def test_table_json_is_mentioned_only_where_the_folder_has_one(tmp_path):
    recording = repr(notebook.tuning().table())
    assert "set `install`" in recording and "table.json" not in recording
    folder = shutil.copytree(shipped.RECORDED_TUNING, tmp_path / "run")
    assert "table.json" in repr(notebook.tuning("tune-attention", folder, install=False).table())
    assert "table.json" in repr(notebook.tuning(out=folder).table())


def run_own_analysis(out):
    return run_cells("tuning", notebook.tuning(out=out))


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_readers_analysis_runs_on_every_recording(name):
    penalty = run_own_analysis(name)["penalty"]
    assert len(penalty) and (penalty >= 1).all()


@pytest.mark.usefixtures("fake_gpu")
def test_the_readers_analysis_finds_the_cost_that_was_planted(tmp_path):
    run = tune(tmp_path, rows=4, grid=BEST | {"warps": [2, 4, 8]})
    penalty = run_own_analysis(run.folder)["penalty"]
    assert penalty["warps"].to_dict() == pytest.approx({2: 1.0, 4: 1.1, 8: 1.2})


@pytest.mark.usefixtures("fake_gpu")
@pytest.mark.parametrize("kind", ["one candidate", "untimed", "all wrong", "no candidate"])
def test_the_readers_analysis_runs_with_little_or_nothing(tmp_path, monkeypatch, kind):
    def interrupt(bench, task):
        raise KeyboardInterrupt

    if kind == "one candidate":
        tune(tmp_path, 1e-9, **SMALL)
    elif kind == "untimed":
        tune(tmp_path, architecture=8.6, **SMALL)
    elif kind == "all wrong":
        monkeypatch.setattr(FakeBench, "error", lambda bench, problem, settings: 0.5)
        tune(tmp_path, **SMALL)
    else:
        monkeypatch.setattr(FakeBench, "set_up", interrupt)
        with pytest.raises(Interrupted):
            tune(tmp_path, **SMALL)
    penalty = run_own_analysis(tmp_path / "run")["penalty"]
    assert penalty.empty == (kind != "one candidate")
