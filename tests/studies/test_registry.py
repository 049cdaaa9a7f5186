"""A new study is one folder and one line of the registry, and no other code knows of any study."""

import re
from pathlib import Path

import pytest

import genesis_lab
from genesis_lab import notebook
from genesis_lab.analysis import load_frames
from genesis_lab.errors import InputError
from genesis_lab.runs import folder
from genesis_lab.studies import registry


@pytest.fixture
def toy(monkeypatch, fake_python):
    monkeypatch.setitem(registry.STUDIES, "toy", "tests.studies.toy")
    arms = {name: {"python": fake_python} for name in ("a", "b", "c")}
    return {"study": "toy", "model": "synthetic:tiny-dense", "device": "cpu", "arms": arms}


def booted(run):
    return run.frames["boots"]["arm"].tolist()


def test_a_new_study_gets_the_budget_and_resumes(toy, tmp_path):
    out = tmp_path / "run"
    assert booted(notebook.study("toy", toy, out, budget_minutes=1e-6)) == ["a"]
    first_trial = (out / "trials" / "001-a.json").read_bytes()
    assert booted(notebook.study("toy", toy, out)) == ["a", "b", "c"]
    assert (out / "trials" / "001-a.json").read_bytes() == first_trial
    with pytest.raises(InputError, match="another experiment"):
        notebook.study("toy", toy | {"engine": {"seed": 1}}, out)

    assert booted(notebook.study("toy", out=out)) == ["a", "b", "c"]
    assert load_frames([out, "quickstart"])["runs"]["study"].tolist() == ["toy", "ablation"]
    assert "3 arms booted" in repr(notebook.release(out).overview())


def test_a_new_study_gets_the_lock(toy, tmp_path):
    with folder.locked(tmp_path), pytest.raises(InputError, match="another run is writing"):
        notebook.study("toy", toy, tmp_path)


def test_a_run_of_one_study_is_not_resumed_by_another(toy, tmp_path):
    notebook.study("toy", toy, tmp_path / "run", budget_minutes=1e-6)
    with pytest.raises(InputError, match="its study is toy, not ablation"):
        notebook.ablation(toy | {"study": "ablation"}, tmp_path / "run")


@pytest.mark.parametrize("name", registry.STUDIES)
def test_each_study_has_its_notebook(name):
    study = registry.find_study(name)
    assert study.name == study.notebook.stem == name and study.notebook.is_file()


def test_no_code_outside_a_study_asks_which_study_it_has():
    names = "|".join(registry.STUDIES)
    question = re.compile(rf"""([=!]=|\bin|\bcase) \(?["']({names})["']""")
    sources = Path(genesis_lab.__file__).parent.rglob("*.py")
    assert [source.name for source in sources if question.search(source.read_text())] == []
