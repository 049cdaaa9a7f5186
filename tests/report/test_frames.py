"""Frames of every study, of several runs together, and as CSV."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from genesis_lab import notebook, shipped
from genesis_lab.analysis import effects, load_frames
from genesis_lab.errors import InputError
from genesis_lab.report.frames import write_csv_files
from genesis_lab.studies.ablation import decisions, tables
from tests.cli.test_commands import cli
from tests.made_up import made_up_run, sections_of


def test_every_frame_of_every_recording_is_tidy_and_documented():
    frames = load_frames(shipped.DATA)
    described = frames.describe()
    assert described["meaning"].str.endswith(".").all()
    for name, frame in frames.items():
        assert list(frame.columns) == described.query("frame == @name")["column"].tolist()
        assert frame.map(pd.api.types.is_scalar).all(axis=None), name


def test_a_run_with_no_result_has_the_same_columns_and_types():
    failed = sections_of(made_up_run({"patches": "P77"}, dead=["stock", "P77"])).frames
    for name, frame in notebook.ablation().frames.items():
        assert failed[name].dtypes.equals(frame.dtypes), name
    assert set(failed["boots"]["outcome"]) == {"boot_failed"} and failed["requests"].empty


def test_the_requests_are_those_of_the_trials_and_give_the_effects():
    frames = notebook.ablation().frames
    requests = frames["requests"]
    trial = json.loads(min(shipped.RECORDED_QUICKSTART.glob("trials/*.json")).read_text())
    recorded = trial["result"]["workloads"][0]["requests"][0]
    assert requests.loc[0, "decode_tok_s"] == recorded["decode_tokens"] / recorded["decode_seconds"]

    prose = requests.query("workload == 'prose'").rename(columns={"decode_tok_s": "value"})
    ratio = frames["effects"].set_index(["workload", "arm"]).loc[("prose", "P77"), "ratio"]
    assert effects(prose, "stock").loc[0, "ratio"] == pytest.approx(ratio)


def test_an_edit_to_a_frame_or_a_table_changes_no_verdict():
    run = made_up_run({"patches": "P77"}, speeds={"P77": 20})
    shown = sections_of(run)
    answer = repr(shown.answer())
    for table in (shown.frames["requests"], tables.requests(run)):
        table.loc[table["arm"] == "P77", "decode_tok_s"] = 1.0
    for table in (shown.frames["effects"], decisions.verdicts(run)):
        table["verdict"] = "slower"
    assert repr(shown.answer()) == answer
    assert set(decisions.verdicts(run)["verdict"]) == {"baseline", "faster"}
    assert tables.requests(run)["decode_tok_s"].min() > 9


def test_runs_of_one_name_from_two_rigs_stay_apart(tmp_path):
    shutil.copytree(shipped.RECORDED_QUICKSTART, tmp_path / "laptop" / "run")
    shutil.copytree(shipped.DATA / "turboquant-27b", tmp_path / "desktop" / "run")
    requests = load_frames([tmp_path / "laptop", tmp_path / "desktop" / "run"])["requests"]
    rigs = requests.groupby("run")["rig"].first()
    assert rigs["laptop/run"].startswith("a CPU") and "H100" in rigs["desktop/run"]


def test_a_misspelt_frame_or_run_is_named():
    with pytest.raises(KeyError, match="nearest match is 'requests'"):
        notebook.ablation().frames["request"]
    with pytest.raises(InputError, match="nearest match is 'quickstart'"):
        load_frames("quikstart")


def test_csv_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    formula = '=HYPERLINK("x"), Über'
    frames = sections_of(made_up_run({"arms": {"stock": {}, formula: {}}})).frames
    write_csv_files(frames, tmp_path)
    read_back = pd.read_csv(tmp_path / "requests.csv", encoding="utf-8-sig")
    assert set(read_back["arm"]) == {"stock", f"'{formula}"}
    assert np.allclose(read_back["decode_tok_s"], frames["requests"]["decode_tok_s"], rtol=1e-15)


def test_the_command_exports_several_runs_and_overwrites_no_edit(tmp_path):
    command = ["frames", "quickstart", "cliff-27b", "--out", str(tmp_path)]
    assert cli(*command).returncode == 0
    assert set(pd.read_csv(tmp_path / "boots.csv")["run"]) == {"quickstart", "cliff-27b"}
    assert "tok/s" in set(pd.read_csv(tmp_path / "columns.csv")["unit"])
    (tmp_path / "boots.csv").write_text("edited")
    with pytest.raises(InputError, match=r"boots\.csv exists and differs"):
        write_csv_files(load_frames("quickstart, cliff-27b"), tmp_path)
    assert (tmp_path / "boots.csv").read_text() == "edited"
