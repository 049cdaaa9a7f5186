"""The cliff's frames, figure and sections, on recorded runs and on runs that went wrong."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.figure import Figure

from genesis_lab import notebook
from genesis_lab.errors import InputError
from genesis_lab.report.sections import Origin
from genesis_lab.server import crashes
from genesis_lab.studies.cliff import memory_settings
from genesis_lab.studies.cliff.report.sections import Cliff
from genesis_lab.studies.frames import frames_of, load_frames
from scripts import recorded
from scripts.recorded import DATA, ROOT
from tests.studies.cliff.fake_servers import FULL_CONTEXT, FakeServer, FakeServers, run_search

CLIFF_FRAMES = ("memory_settings", "edges", "probes", "patch_counts")
pytestmark = pytest.mark.usefixtures("no_forecast")


@pytest.fixture
def sections(tmp_path):
    def of_run(run):
        run.folder = tmp_path
        return Cliff(run, Origin(""), frames_of([run]))

    return of_run


def fake_run(server, **keys):
    return run_search(FakeServers(lambda _: replace(server, probed_boots=set())), **keys)


def crashed_at_boot(trial):
    probe = {"ceiling": "boot", "tokens": FULL_CONTEXT, "outcome": crashes.OTHER_CRASH}
    result = trial.result | {"probes": [probe]}
    return replace(trial, outcome="boot_failed", cause="KeyError", result=result)


def run_that_never_booted():
    run = fake_run(FakeServer(FULL_CONTEXT), patches="P77", probes="all")
    run.trials = [crashed_at_boot(trial) for trial in run.trials]
    return run


def test_the_frames_hold_the_recorded_numbers():
    frames = load_frames("cliff-27b-best")
    settings = frames["memory_settings"].set_index("cache_gib")
    assert list(settings["longest_prompt_tokens"]) == [149_744, 158_064, 136_224, 86_688]
    assert list(settings["limited_by"]) == 2 * ["max_model_len"] + 2 * ["run-time failure"]
    assert list(settings.index[settings["is_best"]]) == [2.67]
    assert settings.loc[2.67, ["weights_gib", "kv_cache_tokens"]].tolist() == [17.09, 161_241]
    assert settings["utilisation"].isna().all()

    edges = frames["edges"].set_index(["cache_gib", "ceiling"])
    columns = ["longest_served_tokens", "fails_by_tokens", "failure", "site", "status"]
    expected = [136_224, 140_352, "oom_at_runtime", "attention", "confirmed"]
    assert edges.loc[(2.87, "prompt"), columns].tolist() == expected
    assert edges.loc[(2.87, "boot"), "status"] == "not sought"

    probes = frames["probes"].merge(frames["boots"], on=["run", "boot"], validate="many_to_one")
    boots = probes[probes["ceiling"] == "boot"]
    assert len(boots) == 9 and boots["duration_s"].equals(boots["boot_s"])
    crash = probes[probes["length_tokens"] == 174_704].iloc[0]
    assert (crash["reached_tokens"], crash["max_model_len_tokens"]) == (136_224, 174_720)
    assert probes["ttft_s"].dropna().iloc[0] == 21.143


def test_a_flaky_edge_and_a_utilisation_have_their_columns(sections):
    server = FakeServer(FULL_CONTEXT, longest_prompt=100_000, flaky_above=90_000)
    shown = sections(fake_run(server, utilisation=0.9, ceilings="prompt"))
    edge = shown.frames["edges"].iloc[-1]
    assert edge["status"] == "flaky" and edge["max_flaky_tokens"] >= edge["fails_by_tokens"]
    assert edge["utilisation"] == 0.9 and pd.isna(edge["cache_gib"])
    assert "flaky: 98,304 got through at times" in repr(shown.answer())


def test_a_length_that_is_not_known_yet_is_missing_and_not_zero(sections):
    run = fake_run(FakeServer(0), confirm=False)
    assert sections(run).frames["memory_settings"]["longest_prompt_tokens"].tolist() == [0]
    del run.trials[1:]
    assert sections(run).frames["memory_settings"]["longest_prompt_tokens"].isna().all()


@pytest.mark.parametrize("name", CLIFF_FRAMES)
def test_a_frame_without_rows_has_the_same_columns(name, sections):
    empty = sections(run_that_never_booted()).frames[name]
    full = load_frames("cliff-27b-recommended")[name]
    assert empty.empty and not full.empty
    assert empty.dtypes.equals(full.dtypes)


def test_the_figure_draws_into_the_readers_axes_and_saves_nothing(tmp_path):
    shown = notebook.cliff(out=shutil.copytree(DATA / "cliff-27b", tmp_path / "run"))
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert shown.figure(ax=right).figure is figure
    assert len(right.get_yticklabels()) == 3 and not left.has_data()
    assert not figure.get_suptitle() and not right.get_title()
    assert any("dummy weights" in text.get_text() for text in right.texts)
    assert not (tmp_path / "run" / "figures").exists()
    assert "156,864" in shown.figure().figure.get_suptitle()
    assert (tmp_path / "run" / "figures" / "cliff.svg").exists()


def test_when_every_boot_failed_every_section_says_so(sections):
    shown = sections(run_that_never_booted())
    for section in (shown.edges, shown.memory, shown.probes, shown.receipts, shown.real_use):
        assert repr(section()).startswith("Every boot failed.") and section().is_empty
    assert "every boot failed" in repr(shown.answer())
    assert "every boot failed" in shown.figure().caption
    assert "KeyError" in repr(shown.failures())


def test_receipts_say_why_there_are_no_counts(sections):
    refused = fake_run(FakeServer(0), patches="P77")
    assert repr(sections(refused).receipts()) == "Every boot failed for lack of memory."

    run = fake_run(FakeServer(FULL_CONTEXT), patches="P77", ceilings="boot", confirm=False)
    stock, patched = run.trials
    idle = replace(patched, result=patched.result | {"engaged": {"P77": 0}})
    for trials, reason in [
        ([], "Nothing has been booted yet."),
        ([stock], "No arm with patches has been booted yet."),
        ([stock, crashed_at_boot(patched)], "Every boot with patches failed."),
        ([stock, idle], "No request was sent, so no patch had a chance to run."),
    ]:
        run.trials = trials
        assert repr(sections(run).receipts()) == reason
    assert repr(sections(recorded.cliff("cliff-27b")).receipts()) == "No patch was installed."


def test_a_run_opens_where_its_patches_are_not_installed(tmp_path):
    folder = shutil.copytree(DATA / "cliff-27b-mechanisms", tmp_path / "run")
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace("GL1", "ELSEWHERE1"))
    header = json.loads((folder / "run.json").read_text())
    header["patches"] = {"ELSEWHERE1": {"at_boot": True, "counts": "tables moved"}}
    (folder / "run.json").write_text(json.dumps(header))
    shown = notebook.cliff(out=folder)
    assert "boots for prompts of 262,000" in repr(shown.answer())
    assert repr(shown.receipts()).count("ELSEWHERE1      1 tables moved") == 3


def test_a_damaged_result_is_named_when_the_run_is_opened(tmp_path):
    folder = shutil.copytree(DATA / "cliff-27b", tmp_path / "run")
    path = folder / "trials" / "002-stock.json"
    trial = json.loads(path.read_text())
    del trial["result"]["probes"][1]["tokens"]
    path.write_text(json.dumps(trial))
    with pytest.raises(InputError, match=r"002-stock.json is damaged \(result.probes.1.tokens"):
        notebook.cliff(out=folder)


def test_the_default_recording_holds_stocks_best_as_the_results_give_it():
    runs = map(recorded.cliff, recorded.names("cliff"))
    longest = max(
        result.longest_prompt
        for run in runs
        for result in memory_settings.setting_results(run.experiment, run.trials)
        if result.arm == "stock"
    )
    assert f"{longest:,}" in (ROOT / "docs/results.md").read_text()
    assert f"stock serves prompts of up to {longest:,} tokens" in repr(notebook.cliff().answer())
