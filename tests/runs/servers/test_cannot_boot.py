"""A run whose servers never boot stops early, says why, and fails its notebook."""

import json
import sys

import papermill
import pytest

from genesis_lab import notebook, shipped
from genesis_lab.report.sections import NothingMeasured
from genesis_lab.server import local
from genesis_lab.studies import registry

KEYS = {"model": "synthetic:tiny-dense", "device": "cpu", "patches": "P77"}
CLIFF = {"study": "cliff", "cache_gib": [0.1, 0.2, 0.3]}
CAUSE = "no tokenizer from one of:\n(1) a file,\n(2) a class."
WHOLE = "ValueError: no tokenizer from one of: (1) a file, (2) a class."


def dying(monkeypatch, code):
    monkeypatch.setattr(local, "VLLM_SERVE", [sys.executable, "-c", code])


def experiment(home, **keys):
    (home / "experiment.yaml").write_text(json.dumps(KEYS | keys))
    return home / "experiment.yaml"


@pytest.mark.parametrize("study", ["ablation", "cliff"])
def test_two_boots_that_fail_alike_stop_the_run_with_the_whole_error(study, tmp_path, monkeypatch):
    dying(monkeypatch, f"raise ValueError({CAUSE!r})")
    keys = CLIFF if study == "cliff" else {}
    shown = getattr(notebook, study)(experiment(tmp_path, **keys), tmp_path / "run")
    assert len(list((tmp_path / "run" / "trials").glob("*.json"))) == 2
    assert f"stock failed to boot twice for the same reason: {WHOLE}" in repr(shown.answer())
    with pytest.raises(NothingMeasured, match="a class"):
        shown.raise_if_nothing_measured()
    # The report that the command writes is a replay.
    getattr(notebook, study)(out=tmp_path / "run").raise_if_nothing_measured()


@pytest.mark.parametrize(
    "code",
    [
        "raise RuntimeError('CUDA out of memory')",
        "import random; raise ValueError(''.join(random.choices('abcdefgh', k=20)))",
    ],
)
def test_a_lack_of_memory_or_a_changing_cause_does_not_stop_it(code, tmp_path, monkeypatch):
    dying(monkeypatch, code)
    assert len(notebook.measure(experiment(tmp_path, rounds=2), tmp_path / "run").trials) == 4


def test_a_stopped_run_tries_again_when_it_is_resumed(tmp_path, monkeypatch):
    dying(monkeypatch, "raise ValueError('broken')")
    for _ in range(2):
        notebook.measure(experiment(tmp_path), tmp_path / "run")
    assert [trial.arm for trial in registry.open_run(tmp_path / "run").trials] == ["stock"] * 4


def test_under_papermill_the_report_is_written_and_then_the_batch_fails(tmp_path):
    arms = {"stock": {"python": "false"}}
    given = experiment(tmp_path, **CLIFF, patches=[], arms=arms)
    parameters = {"experiment": str(given), "out": str(tmp_path / "run")}
    with pytest.raises(papermill.PapermillExecutionError, match="No boot succeeded"):
        papermill.execute_notebook(
            str(shipped.NOTEBOOKS / "cliff.ipynb"),
            tmp_path / "out.ipynb",
            parameters,
            progress_bar=False,
        )
    cells = {cell["id"]: cell for cell in json.loads((tmp_path / "out.ipynb").read_text())["cells"]}
    assert "failed to boot twice" in str(cells["answer"]["outputs"])
    assert cells["failures"]["outputs"]
