"""nbval runs the notebook itself, and so a demo."""

import contextlib
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nbclient
import nbformat
import psutil
import pytest

from genesis_lab import notebook, shipped
from genesis_lab.catalogue.registry import all_patches, find_patch, installable_patches
from genesis_lab.errors import InputError
from genesis_lab.notebook import _before_after
from genesis_lab.notebook._before_after import Comparison, ComparisonError
from genesis_lab.notebook._recorded_before_after import RECORDINGS
from genesis_lab.server import local
from tests.processes import assert_all_end, wait_for

# Starts a child, writes both process ids to the file that it is given, and hangs.
HANGING_PROGRAM = """
import os, pathlib, subprocess, sys, time
child = subprocess.Popen(["sleep", "600"])
pathlib.Path(sys.argv[1]).write_text(f"{os.getpid()} {child.pid}")
time.sleep(600)
"""


def before_and_after_tab(picker):
    return picker.pages["Before and after"].value


@pytest.fixture
def demo_runs(monkeypatch):
    """Replaces the demos with one that returns at once, and lists the ids that it ran for."""
    patch_ids = []

    def run_demo(patch, settings):
        patch_ids.append(patch.id)
        return Comparison("A stand-in.", f"without {patch.id}", f"with {patch.id}", 1)

    monkeypatch.setattr(_before_after, "run_demo", run_demo)
    return patch_ids


@pytest.fixture
def pid_file(monkeypatch, tmp_path):
    """Makes every demo and server hang, and returns the file that gets their process ids."""
    file = tmp_path / "pids"
    command = [sys.executable, "-c", HANGING_PROGRAM, str(file)]
    monkeypatch.setattr(_before_after, "DEMO_COMMAND", command)
    monkeypatch.setattr(local, "VLLM_SERVE", command)
    monkeypatch.setattr(local.models, "location", str)
    return file


@contextlib.contextmanager
def interrupting_once_started(pid_file):
    """Interrupts the main thread alone, and asserts that the hanging processes then end."""

    def interrupt():
        try:
            pids = wait_for(lambda: pid_file.exists() and pid_file.read_text().split())
            return [psutil.Process(int(pid)) for pid in pids]
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        processes = pool.submit(interrupt)
        yield
    assert_all_end(processes.result())


def test_the_menu_shows_every_id_and_the_page_follows_it():
    chosen = notebook.explore("p15")
    picker = chosen.picker()
    assert picker.menu.value == "P15" and "def coerce_to_schema_type" in picker.pages["Code"].value
    for patch in all_patches().values():
        picker.menu.value = patch.id
        assert f"{patch.id} {patch.name}" in picker.pages["Purpose"].value
        assert picker.pages["Code"].value.count("<details>") == len(patch.depends_on)
    picker.menu.value = "P27"
    assert "&lt;think&gt;" in picker.pages["Purpose"].value
    picker.menu.value = "P67"
    assert "P67 " in repr(chosen.purpose()) and "H100" in picker.pages["Recorded effects"].value


def test_in_a_kernel_every_section_follows_the_menu_in_place():
    sources = [
        "from genesis_lab import notebook; chosen = notebook.explore('P38')",
        "picker = chosen.picker()",
        "chosen.purpose()",
        "chosen.code()",
        "chosen.before_and_after()",
        "chosen.effects()",
        "picker.menu.value = 'P67'",
    ]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.execute(book)
    for cell in book.cells[2:6]:
        (output,) = cell.outputs
        assert "P67" in output.data["text/html"] and "P38" not in output.data["text/plain"]


@pytest.mark.parametrize(
    ("patch", "reason"),
    [("P84", "is retired"), ("P81", "--patches P81"), ("PN14", "No recorded run isolates it")],
)
def test_the_picker_says_why_there_is_nothing_to_run(patch, reason):
    picker = notebook.explore(patch).picker()
    picker.button.click()
    assert picker.button.disabled and reason in before_and_after_tab(picker)


def test_the_controls_are_locked_while_it_runs(monkeypatch):
    picker = notebook.explore("P15").picker()

    def run_demo(patch, settings):
        assert picker.menu.disabled and picker.button.disabled
        assert "Running P15" in before_and_after_tab(picker)
        return Comparison("A stand-in.", "without", "with", 0)

    monkeypatch.setattr(_before_after, "run_demo", run_demo)
    picker.button.click()
    assert not picker.menu.disabled and not picker.button.disabled
    assert "It did not engage" in before_and_after_tab(picker)


def test_a_click_that_waited_in_the_queue_is_dropped_and_a_new_one_runs(demo_runs):
    picker = notebook.explore("P15").picker()
    button = picker.button
    button.click()
    button.click()
    assert demo_runs == ["P15"] and "with P15" in before_and_after_tab(picker)
    picker.button.click()
    assert demo_runs == ["P15", "P15"]


def test_a_choice_that_waited_in_the_queue_replaces_the_result_in_every_picker(demo_runs):
    chosen = notebook.explore("P15")
    first, second = chosen.picker(), chosen.picker()
    chosen.before_and_after()
    assert "with P15" in before_and_after_tab(first)
    first.menu.value = "P82"
    for picker in (first, second):
        assert picker.menu.value == "P82" and "P82 has not been run" in before_and_after_tab(picker)
        assert not any("P15" in page.value for page in picker.pages.values())


@pytest.mark.parametrize("patch", ["P15", "P41"], ids=["demo", "servers"])
def test_an_interrupt_stops_the_buttons_processes_and_the_page_says_so(patch, pid_file):
    picker = notebook.explore(patch).picker()
    button = picker.button
    with interrupting_once_started(pid_file):
        button.click()
    pid_file.unlink()
    button.click()
    assert f"Stopped {patch}" in before_and_after_tab(picker) and not pid_file.exists()
    assert not picker.menu.disabled and not picker.button.disabled


@pytest.mark.parametrize("patch", ["P15", "P41"], ids=["demo", "servers"])
def test_an_interrupt_stops_the_cells_processes_without_a_traceback(patch, pid_file, capsys):
    with interrupting_once_started(pid_file), pytest.raises(KeyboardInterrupt) as raised:
        notebook.explore(patch).before_and_after()
    assert raised.value._render_traceback_() == ["The cell was interrupted."]
    assert f"Stopped {patch}" in capsys.readouterr().out


def test_a_demo_that_hangs_is_stopped_with_a_plain_message(pid_file, monkeypatch):
    monkeypatch.setattr(_before_after, "DEMO_TIMEOUT_S", 0.5)
    chosen = notebook.explore("P15")
    picker = chosen.picker()
    with pytest.raises(ComparisonError) as raised:
        chosen.before_and_after()
    message = "P15's demo did not finish within 0.5 s, so it was stopped."
    assert raised.value._render_traceback_() == [message]
    assert "did not finish" in before_and_after_tab(picker)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ([sys.executable, "-c", "raise SystemExit('no such parser')"], "no such parser"),
        ([sys.executable, "-c", "raise SystemExit(3)"], "exit status 3"),
        (["/no/such/python"], "FileNotFoundError"),
    ],
    ids=["message", "silent", "unforeseen"],
)
def test_a_failure_is_shown_and_unlocks_the_controls(command, cause, monkeypatch):
    monkeypatch.setattr(_before_after, "DEMO_COMMAND", command)
    picker = notebook.explore("P15").picker()
    picker.button.click()
    assert cause in before_and_after_tab(picker) and not picker.button.disabled


@pytest.mark.parametrize("patch", ["P65", "P67", "P67b"])
def test_a_fault_that_needs_cuda_graphs_is_shown_from_its_recordings(patch):
    chosen = notebook.explore(patch)
    text = repr(chosen.before_and_after())
    assert text.startswith("A recording, not measured here.") and "CUDA graphs" in text
    assert text.count("Output is WRONG") == text.count("Output passed") == 2
    for run in ("turboquant-output", "turboquant-real-weights"):
        assert f"data/{run}" in text and run in repr(chosen.effects())


def test_every_patch_has_a_demo_or_a_recording_unless_two_tiny_servers_show_it():
    without_demo = {patch.canonical_id for patch in installable_patches() if not patch.demo}
    assert without_demo == {*RECORDINGS, "P41"}
    for patch_id, recording in RECORDINGS.items():
        text = repr(notebook.explore(patch_id).before_and_after())
        assert text.count("From data/") == len(recording.runs)


def test_live_asks_for_servers_in_place_of_a_recording(monkeypatch):
    comparison = Comparison("Two stand-ins.", "without", "with", 1)
    monkeypatch.setattr(_before_after, "run_servers", lambda patch, spec, settings: comparison)
    assert "Two stand-ins" in repr(notebook.explore("P67").before_and_after(live=True))
    assert "does not offer" in repr(notebook.explore("P81").before_and_after(live=True))


def test_a_patch_without_a_demo_gets_a_server_on_which_it_applies():
    features = _before_after.tiny_server_for(find_patch("P67")).features
    assert features.turboquant and features.speculative_method == "ngram"
    assert not _before_after.tiny_server_for(find_patch("P77")).features.turboquant


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["P777"], "nearest match"),
        (["P82", "0.5"], "is a mapping"),
        (["P82", {"GENESIS_P82_THRESHOLD_SINGLE": 2}], "from 0 to 1"),
        (["P82", {"GENESIS_P82_THRESHOLD": 1}], "nearest match"),
        (["recomended"], "nearest match is 'recommended'"),
        (["recommended"], "is a preset, not a patch"),
        (["confirm_call_before_commit"], "nearest match is 'confirm-call-before-commit'"),
    ],
    ids=range(7),
)
def test_bad_parameters_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        notebook.explore(*arguments)


def test_the_frames_are_documented_fresh_copies_of_the_catalogue():
    frames = notebook.explore().frames
    assert list(frames) == ["patches", "dependencies", "findings"]
    for name, frame in frames.items():
        assert list(frame) == list(frames.describe(name)["column"]) and name in repr(frames)
    patches = frames["patches"].set_index("patch")
    assert list(patches.index) == list(all_patches())
    assert patches.loc["P67", "preset"] == "recommended" and patches.loc["P84", "retired"]
    assert patches.loc["P84", ["exact", "preset", "alias_of"]].isna().all()
    assert "turboquant-output" in set(frames["findings"].query("patch == 'P67'")["run"])
    assert "P67b" not in {*frames["findings"]["patch"], *frames["dependencies"]["patch"]}

    del frames["patches"]["name"]
    assert "name" in frames["patches"]
    with pytest.raises(KeyError, match="nearest match is 'findings'"):
        frames["finding"]


def test_the_stored_notebook_holds_none_of_vllms_source():
    stored = nbformat.read(shipped.NOTEBOOKS / "explore_patch.ipynb", 4)
    assert "widgets" not in stored.metadata and "<details>" not in str(stored)
    assert "The client got" in str(stored)
