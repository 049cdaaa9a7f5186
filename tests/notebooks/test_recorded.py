"""Replaying `data/`. These runs also guard format 1 of the run folder."""

import json
import shutil
from pathlib import Path

import papermill
import pytest

from genesis_lab import notebook, shipped
from genesis_lab.analysis import ablation, tables
from genesis_lab.report import findings
from genesis_lab.runs import loader
from genesis_lab.runs.folder import open_run
from scripts import export_recorded

DATA = Path(__file__).parents[2] / "data"
NOTEBOOK = str(shipped.NOTEBOOKS / "ablation.ipynb")
RECORDED = sorted(header.parent.name for header in DATA.glob("*/run.json"))


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_run_is_whole_and_is_that_of_the_shipped_experiment(name):
    run = open_run(DATA / name)
    assert run.experiment.model_dump() == loader.load(name).model_dump()
    assert set(ablation.outputs(run)["boots"]) == {run.experiment.rounds}
    assert tables.failures(run).empty


def test_the_packaged_evidence_and_the_figures_are_those_of_the_data():
    stale = "run `make figures`"
    assert json.loads(export_recorded.EVIDENCE.read_text()) == export_recorded.evidence(), stale
    runs = export_recorded.recorded_runs()
    for figure in (DATA.parent / "figures").glob("*.svg"):
        assert findings.headline(runs[figure.stem])[:60] in figure.read_text(), stale


def test_the_real_wrong_baseline_is_reported_and_p65_takes_its_place(tmp_path):
    folder = shutil.copytree(DATA / "turboquant-output", tmp_path / "run")
    replayed = notebook.ablation(out=folder)
    assert "H100" in repr(replayed.setup())
    assert "set `baseline` to 'P65'" in repr(replayed.answer())
    assert "against P65" in repr(notebook.ablation(out=folder, baseline="P65").answer())


def test_a_finished_gpu_run_opens_on_any_machine(tmp_path):
    folder = shutil.copytree(DATA / "turboquant-27b", tmp_path / "run")
    assert len(notebook.measure("turboquant-27b", folder).trials) == 6
    assert len(notebook.measure(None, folder, rounds=3).trials) == 6


@pytest.mark.parametrize(
    ("parameters", "match"), [({"round": 1}, "'rounds'"), ({"patches": "P777"}, "'P77'")]
)
def test_papermill_stops_at_a_misspelling_before_any_boot(tmp_path, parameters, match):
    with pytest.raises(papermill.PapermillExecutionError, match=f"nearest match is {match}"):
        papermill.execute_notebook(
            NOTEBOOK, None, parameters | {"out": str(tmp_path / "run")}, progress_bar=False
        )
    assert not (tmp_path / "run").exists()
