"""Real workers and the real compiler: interpreted on a CPU, and timed where there is a GPU."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import papermill
import psutil
import pytest
import torch

from genesis_lab import notebook, shipped
from genesis_lab.runs import executor
from genesis_lab.studies import registry
from genesis_lab.studies.tuning import search, tables
from genesis_lab.studies.tuning.experiment import TuningExperiment
from genesis_lab.studies.tuning.search import SEARCH
from tests import processes
from tests.studies.tuning import flawed

ROOT = Path(__file__).parents[3]
HAS_GPU = torch.cuda.is_available()
PASSING_OUTCOMES = {"timed", "dropped"} if HAS_GPU else {"checked"}
FLAWED = {"kernel": "tests.studies.tuning.flawed:Flawed", "model": "synthetic:tiny-dense"}


@pytest.fixture(scope="module")
def flawed_run(tmp_path_factory):
    grid = {"flaw": "all", "block": 64}
    experiment = TuningExperiment.from_keys({}, **FLAWED, grid=grid, timeout_seconds=20)
    return executor.execute(SEARCH, experiment, tmp_path_factory.mktemp("flawed"))


@pytest.mark.parametrize(
    ("flaw", "outcome", "cause"),
    [
        (flawed.SKIPS_WORK, "wrong", "off by"),
        (flawed.WRITES_NOTHING, "wrong", "never written"),
        (flawed.SPOILS_INPUT, "wrong", "off by"),
        (flawed.NO_COMPILE, "not compiled", "this one cannot be built"),
        (flawed.REFUSED, "not compiled", "the launcher refuses this"),
        (flawed.HANGS, "hung", "no answer in 20 s"),
        (flawed.FAULTS, "faulted", "illegal memory access" if HAS_GPU else "Aborted"),
    ],
)
def test_a_broken_candidate_is_recorded_with_its_cause(flawed_run, flaw, outcome, cause):
    (candidate,) = (
        candidate
        for candidate in registry.open_run(flawed_run.folder).tried(0)
        if candidate.settings["flaw"] == flaw
    )
    assert (candidate.outcome, candidate.microseconds) == (outcome, None)
    assert cause in candidate.cause


def test_the_grid_goes_on_and_only_sound_candidates_pass(flawed_run):
    passed = [
        candidate.settings
        for candidate in flawed_run.tried(0)
        if candidate.outcome in PASSING_OUTCOMES
    ]
    assert sorted(settings["block"] for settings in passed) == [64, 256]
    assert {settings["flaw"] for settings in passed} == {flawed.SOUND}
    assert search.is_finished(flawed_run)


@pytest.mark.gpu
def test_a_candidate_that_does_a_32nd_of_the_work_does_not_win(flawed_run):
    (entry,) = tables.entries(flawed_run)
    assert entry.settings["flaw"] == flawed.SOUND
    finalists = flawed_run.finals[0].finalists
    assert all(finalist.settings["flaw"] == flawed.SOUND for finalist in finalists)


@pytest.mark.slow
def test_a_killed_run_leaves_no_worker_and_resumes(tmp_path):
    keys = FLAWED | {"grid": {"flaw": [flawed.SOUND, flawed.HANGS], "block": 256}}
    script = f"from genesis_lab import notebook;notebook.measure({keys}, {str(tmp_path)!r})"
    owner = subprocess.Popen([sys.executable, "-c", script], cwd=ROOT)
    trials = tmp_path / "trials.jsonl"
    try:
        processes.wait_for(lambda: trials.exists() and "\n" in trials.read_text())
        workers = psutil.Process(owner.pid).children()
    finally:
        owner.send_signal(signal.SIGKILL)
        owner.wait()
    processes.assert_all_end(workers)

    kept = trials.read_text()
    trials.write_text(kept + '{"kind":"candidate","sha')
    run = executor.execute(
        SEARCH, TuningExperiment.from_keys({}, **keys, timeout_seconds=15), tmp_path
    )
    assert trials.read_text().startswith(kept)
    assert [tuning_pass.candidates for tuning_pass in run.passes] == [1]
    assert [candidate.outcome for candidate in registry.open_run(tmp_path).tried(0)][1:] == ["hung"]


def test_the_manuals_declaration_is_all_that_a_new_kernel_needs(tmp_path):
    manual = (ROOT / "docs" / "tuning-a-kernel.md").read_text()
    (tmp_path / "silu_gate.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    parameters = {"kernel": "silu_gate:SiluGate", "model": "synthetic:tiny-dense", "install": False}
    book = papermill.execute_notebook(
        shipped.NOTEBOOKS / "tuning.ipynb", None, parameters, cwd=tmp_path, progress_bar=False
    )
    run = registry.open_run(tmp_path / "runs" / "tune-SiluGate")
    assert len(run.candidates) == 6
    assert all(
        candidate.outcome in PASSING_OUTCOMES and candidate.registers for candidate in run.tried(0)
    )
    assert (run.folder / "figures" / "grid.png").exists()
    assert (run.folder / "table.json").exists() == HAS_GPU
    if not HAS_GPU:
        outputs = [output for cell in book.cells[4:] for output in cell.get("outputs", [])]
        text = "".join(output["data"]["text/plain"] for output in outputs)
        assert "6 of 6 candidates are right and fit SM 8.6" in text
        assert not re.search("µs|as fast|microseconds", text)
        assert "microseconds" not in (run.folder / "trials.jsonl").read_text()


def test_our_kernel_is_checked_and_sized_for_a_card_that_is_not_here(tmp_path):
    (tmp_path / "tune.yaml").write_text(
        "kernel: tq-attention\nrows: 1\ngrid: {tile_tokens: [64, 256], max_rows: 32, warps: 8,"
        " stages: 1, programs_per_multiprocessor: 2}"
    )
    sections = notebook.tuning(
        tmp_path / "tune.yaml", tmp_path, tensor_parallel=2, architecture=8.6
    )
    run = registry.open_run(tmp_path)
    assert [(shape["heads"], shape["kv_heads"]) for shape in run.plan.shapes] == [(12, 2)]
    outcomes = {
        candidate.settings["tile_tokens"]: candidate.outcome
        for candidate in run.tried(0)
        if not candidate.is_default
    }
    assert outcomes == {64: "checked", 256: "too large"}
    assert "and the card has 99" in repr(sections.failures())
    assert "There is no table" in repr(sections.table())
