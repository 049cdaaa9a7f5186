"""Replaying `data/`. These runs also guard format 1 of the run folder."""

import io
import json
import re
import shutil

import papermill
import pytest

from genesis_lab import notebook, shipped
from genesis_lab.catalogue import tuning_table
from genesis_lab.report import failed_boots, style
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.tuning import search
from scripts import evidence, export_recorded, recorded
from scripts.doc_numbers.passages import Sentence, Table, refresh_passage
from scripts.recorded import DATA

NOTEBOOK = str(shipped.NOTEBOOKS / "ablation.ipynb")
TEXTS = re.compile(r"<!-- (.*?) -->")
# Arms of stock that lost their port to another server, as docs/results.md says.
LOST_BOOTS = {"attention-output": ["stock, INT8"]}


@pytest.mark.parametrize("name", recorded.names("ablation"))
def test_a_recorded_ablation_is_whole_and_is_that_of_the_shipped_experiment(name):
    run = recorded.ablation(name)
    assert run.experiment.model_dump() == registry.load_experiment(name).model_dump()
    lost = LOST_BOOTS.get(name, [])
    assert set(decisions.outputs(run)["boots"].drop(lost)) == {run.experiment.rounds}
    assert len(failed_boots.failures(run)) == len(lost)


@pytest.mark.parametrize("name", recorded.names("cliff"))
def test_a_recorded_cliff_is_that_of_the_shipped_experiment_and_replays(name, tmp_path):
    assert (
        recorded.cliff(name).experiment.model_dump() == registry.load_experiment(name).model_dump()
    )
    shown = notebook.cliff(out=shutil.copytree(DATA / name, tmp_path / "run"))
    assert "emulated card" in repr(shown.setup()) and "tokens" in repr(shown.figure())
    assert "boot" in repr(shown.edges()) and "served" in repr(shown.probes())
    assert "No boot failed" in repr(shown.failures())


def test_two_identical_arms_raise_no_alarm():
    verdicts = decisions.verdicts(recorded.ablation("identical-arms"))["verdict"]
    assert set(verdicts) <= {"baseline", "undecided", "equivalent"}


def test_a_finished_cliff_boots_nothing_more(tmp_path):
    shown = notebook.cliff("cliff-27b", shutil.copytree(DATA / "cliff-27b", tmp_path / "run"))
    assert repr(shown.answer()).count("out of memory (attention)") == 3


def test_an_older_run_keeps_the_patches_that_recommended_meant_then():
    assert (
        "P38" not in tables.installed_patches(recorded.ablation("turboquant-recommended"))["3-bit"]
    )
    assert "P38" in tables.installed_patches(recorded.ablation("prefill-27b"))["recommended"]


@pytest.mark.parametrize("name", recorded.names("tuning"))
def test_a_recorded_tuning_is_whole_and_replays_on_any_machine(name, tmp_path):
    run, shipped_name = recorded.tuning(name), name.removesuffix("-again")
    assert run.experiment == registry.load_experiment(shipped_name)
    assert search.is_finished(run)
    folder = shutil.copytree(DATA / name, tmp_path / "run")
    shown = notebook.tuning(shipped_name, folder, install=False)
    assert "timed on NVIDIA H100" in repr(shown.setup())
    assert "µs" in repr(shown.answer()) and "µs" in repr(shown.candidates())
    assert "memory bandwidth" in repr(shown.bandwidth([1]))
    assert tuning_table.read(folder / "table.json")


def test_the_packaged_evidence_table_and_figures_are_those_of_the_data():
    stale = "run `make figures`"
    assert json.loads(export_recorded.EVIDENCE.read_text()) == evidence.by_patch(), stale
    assert tuning_table.read(tuning_table.PACKAGED) == export_recorded.table(), stale
    figures = export_recorded.figures()
    assert {file.stem for file in (DATA.parent / "figures").iterdir()} == set(figures), stale
    for name, figure in figures.items():
        saved = (DATA.parent / "figures" / f"{name}.svg").read_text()
        drawn = io.StringIO()
        style.styled(figure.savefig)(drawn, format="svg")
        # Every label and number. Coordinates can differ in their last digit between machines.
        assert TEXTS.findall(drawn.getvalue()) == TEXTS.findall(saved), stale


def test_the_numbers_in_the_docs_and_the_recommended_experiments_are_those_of_the_data():
    for file, text in export_recorded.texts().items():
        assert file.read_text(encoding="utf-8") == text, "run `make figures`"


def test_stale_numbers_are_replaced_in_place_and_a_reworded_sentence_is_an_error():
    page = "P38 took\n1,200.5 s, or 3.1e-3.\n\n| Arm | s |\n|---|---|\n| old | 1 |\n\nAfter 7.\n"
    page = refresh_passage(page, Sentence("P38 took 9 s, or 0.25."))
    page = refresh_passage(page, Table("| Arm |", [("a", 2), ("b", 3)]))
    assert (
        page
        == "P38 took\n9 s, or 0.25.\n\n| Arm | s |\n|---|---|\n| a | 2 |\n| b | 3 |\n\nAfter 7.\n"
    )
    with pytest.raises(LookupError, match="0 times"):
        refresh_passage(page, Sentence("P40 took 9 s"))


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
