"""What a tuning run gets from the executor: resumption, the lock, a budget, and clean stops."""

import errno
import json
import os
import resource
import shutil

import pytest

from genesis_lab import notebook, shipped
from genesis_lab.catalogue import tuning_table
from genesis_lab.errors import InputError
from genesis_lab.report.sections import NothingMeasured
from genesis_lab.runs import folder as folders
from genesis_lab.runs.executor import Interrupted
from genesis_lab.studies import registry
from genesis_lab.studies.tuning import folder as tuning_folder
from genesis_lab.studies.tuning import search, tables
from genesis_lab.studies.tuning.workers.process import WorkerError
from tests.studies.tuning.fake_bench import BEST, DEFAULT, SMALL, FakeBench, tune

pytestmark = pytest.mark.usefixtures("fake_gpu")
NO_TIME = 1e-9


def fail_on_call(monkeypatch, method, call_number, error):
    """Makes one call of a method of the bench raise the error. The first call is number 1."""
    original = getattr(FakeBench, method)
    calls = []

    def failing(*args, **kwargs):
        calls.append(args)
        if len(calls) == call_number:
            raise error
        return original(*args, **kwargs)

    monkeypatch.setattr(FakeBench, method, failing)


def assert_resumes_to_the_best(tmp_path):
    run = tune(tmp_path, **SMALL)
    assert search.is_finished(run) and len(run.candidates) == 9
    assert [entry.settings for entry in tables.entries(run)] == [BEST]
    assert registry.open_run(run.folder) == run


@pytest.mark.parametrize(
    "recording", sorted(shipped.DATA.glob("tune-*")), ids=lambda path: path.name
)
def test_records_are_written_as_the_recordings_have_them(recording):
    lines = (recording / "trials.jsonl").read_text().splitlines()
    records = [tuning_folder._parse_record(line.encode()) for line in lines]
    assert [tuning_folder._format_record(record) for record in records] == lines


def test_an_interrupt_closes_the_bench_and_keeps_the_candidates(tmp_path, monkeypatch):
    closed = []
    monkeypatch.setattr(FakeBench, "close", lambda bench: closed.append(bench))
    fail_on_call(monkeypatch, "error", 4, KeyboardInterrupt())
    with pytest.raises(Interrupted, match="run the same cell or command to resume"):
        tune(tmp_path, **SMALL)
    assert len(closed) == 1
    assert len(registry.open_run(tmp_path / "run").candidates) == 3
    assert_resumes_to_the_best(tmp_path)


@pytest.mark.parametrize("method", ["set_up", "problem_info"])
def test_a_run_interrupted_before_its_first_candidate_opens_and_starts_afresh(
    tmp_path, monkeypatch, method
):
    fail_on_call(monkeypatch, method, 1, KeyboardInterrupt())
    with pytest.raises(Interrupted):
        tune(tmp_path, rows=1)
    sections = notebook.tuning(out=tmp_path / "run")
    assert "No candidate has been tried yet" in repr(sections.answer())
    assert "Card" in repr(sections.setup())
    for name in ("heat_maps", "times", "bandwidth", "candidates", "failures", "table"):
        assert getattr(sections, name)().is_empty, name
    assert sections.frames["candidates"].empty
    assert_resumes_to_the_best(tmp_path)


def test_a_default_outside_the_grid_is_tried_though_the_run_stopped_just_before_it(tmp_path):
    keys = {"rows": 4, "grid": BEST}
    records = tune(tmp_path, **keys).folder / "trials.jsonl"
    # As if the default had been the last to compile.
    lines = records.read_text().splitlines(keepends=True)
    records.write_text(next(line for line in lines if json.loads(line)["settings"] == BEST))
    (result,) = tables.results(tune(tmp_path, **keys))
    assert result.default.settings == DEFAULT


def test_each_pass_without_time_takes_exactly_one_step(tmp_path):
    keys = {"rows": [1, 4], "grid": BEST}
    runs = [tune(tmp_path, NO_TIME, **keys) for _ in range(6)]
    progress = [(len(run.candidates), len(run.finals)) for run in runs]
    assert progress == [(1, 0), (2, 0), (2, 1), (3, 1), (4, 1), (4, 2)]
    assert search.is_finished(runs[-1])


def test_a_run_that_finishes_as_its_time_ends_is_not_called_out_of_time(tmp_path, capsys):
    run = tune(tmp_path, NO_TIME, rows=4, grid=DEFAULT, architecture=8.6)
    assert search.is_finished(run)
    assert "Out of time" not in capsys.readouterr().out


def test_a_disk_that_fills_up_within_a_record_loses_only_that_record(tmp_path, monkeypatch):
    records = tune(tmp_path, NO_TIME, **SMALL).folder / "trials.jsonl"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    add = tuning_folder.TuningRun.add

    def add_with_room_for_half_a_candidate(run, record):
        if isinstance(record, tuning_folder.Candidate):
            resource.setrlimit(resource.RLIMIT_FSIZE, (records.stat().st_size + 50, limits[1]))
        try:
            add(run, record)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(tuning_folder.TuningRun, "add", add_with_room_for_half_a_candidate)
        with pytest.raises(InputError, match="make room and run it again"):
            tune(tmp_path, **SMALL)
    assert len(registry.open_run(tmp_path / "run").candidates) == 1
    assert_resumes_to_the_best(tmp_path)


def test_a_workers_full_disk_is_not_blamed_on_the_candidate(tmp_path, monkeypatch):
    cause = f"OSError: [Errno 28] {os.strerror(errno.ENOSPC)}: '.triton/cache/tmp'"
    fail_on_call(monkeypatch, "list_builds", 2, WorkerError(cause))
    with pytest.raises(InputError, match=r"\.triton/cache.*Make room"):
        tune(tmp_path, **SMALL)
    assert not any(
        candidate.cause for candidate in registry.open_run(tmp_path / "run").candidates.values()
    )
    assert_resumes_to_the_best(tmp_path)


def test_a_second_writer_is_refused(tmp_path):
    with folders.locked(tmp_path / "run"), pytest.raises(InputError, match="another run"):
        tune(tmp_path, **SMALL)


def test_candidates_from_a_gpu_are_not_mixed_with_those_from_none(tmp_path, monkeypatch):
    tune(tmp_path, NO_TIME, **SMALL)
    monkeypatch.setattr(search.gpus, "list_visible", lambda _: [])
    with pytest.raises(InputError, match="another rig"):
        tune(tmp_path, **SMALL)


def test_records_without_a_header_are_refused(tmp_path):
    (tune(tmp_path, NO_TIME, **SMALL).folder / "run.json").unlink()
    with pytest.raises(InputError, match="their experiment is unknown"):
        tune(tmp_path, **SMALL)


def test_a_run_in_which_every_candidate_is_wrong_fails_its_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(FakeBench, "error", lambda bench, problem, settings: 0.5)
    sections = notebook.tuning(SMALL, tmp_path / "run")
    with pytest.raises(NothingMeasured, match=r"No candidate passed.*off by 50.0%"):
        sections.raise_if_nothing_measured()


def test_measuring_alone_leaves_the_winners_so_far_in_the_folder(tmp_path, monkeypatch):
    # Two candidates, two finalists at three contexts, and then the second shape.
    fail_on_call(monkeypatch, "error", 9, KeyboardInterrupt())
    table = tmp_path / "run" / "table.json"
    with pytest.raises(Interrupted):
        tune(tmp_path, rows=[1, 4], grid=BEST)
    assert [entry.shape["rows"] for entry in tuning_table.read(table)] == [1]
    tune(tmp_path, rows=[1, 4], grid=BEST)
    assert [entry.shape["rows"] for entry in tuning_table.read(table)] == [1, 4]


def test_only_measuring_restores_a_finished_runs_table(tmp_path):
    folder = shutil.copytree(shipped.DATA / "tune-gdn", tmp_path / "run")
    notebook.tuning(out=folder).table()
    assert not (folder / "table.json").exists()
    notebook.tuning("tune-gdn", folder, install=False)
    assert tuning_table.read(folder / "table.json") == tables.entries(registry.open_run(folder))
