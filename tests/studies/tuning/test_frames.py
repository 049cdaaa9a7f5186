"""A tuning run's frames agree with its records and its report."""

import json

import pytest
from scipy import stats

from genesis_lab import notebook, shipped
from genesis_lab.studies import registry
from genesis_lab.studies.frames import load_frames
from genesis_lab.studies.tuning import tables
from tests.studies.tuning.fake_bench import BEST, CHEAT, SMALL, tune

RECORDINGS = sorted(folder.name for folder in shipped.DATA.glob("tune-*"))
NAMES = [
    "candidates",
    "candidate_knobs",
    "final_rounds",
    "winners",
    "shapes",
    "shape_sizes",
    "runs",
]


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_winners_follow_from_the_rounds_and_are_those_of_the_table(name):
    frames = notebook.tuning(out=name).frames
    assert list(frames) == NAMES
    winners = frames["winners"].set_index("shape")
    rounds = frames["final_rounds"].query("is_winner")
    medians = rounds.groupby(["shape", "context_tokens"], dropna=False)["time_us"].median()
    assert list(medians.groupby("shape").agg(stats.gmean)) == pytest.approx(
        list(winners["time_us"])
    )
    assert list(frames["candidates"].query("is_winner")["candidate"]) == list(winners["candidate"])

    knobs = frames["candidate_knobs"].pivot(index="candidate", columns="knob", values="value")
    sizes = frames["shape_sizes"].pivot(index="shape", columns="dimension", values="size")
    entries = tables.entries(registry.open_run(shipped.DATA / name))
    for entry, winner in zip(entries, winners.itertuples(), strict=True):
        assert entry.settings.items() <= knobs.loc[winner.candidate].to_dict().items()
        assert sizes.loc[winner.Index].to_dict().items() <= entry.shape.items()
        assert entry.measured["microseconds"] == round(winner.time_us, 1)


def test_the_frames_hold_the_recorded_numbers():
    lines = (shipped.RECORDED_TUNING / "trials.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines]
    frames = notebook.tuning().frames
    candidates = frames["candidates"]
    recorded = [record for record in records if record["kind"] == "candidate"]
    assert list(candidates["time_us"]) == [record["microseconds"] for record in recorded]
    assert candidates["outcome"].value_counts().to_dict() == {"dropped": 346, "timed": 86}
    assert set(candidates["context_tokens"]) == {32768}
    assert list(frames["winners"]["speedup"].round(2)) == [1.08, 1.08]
    assert list(frames["shapes"]["rows"]) == [1, 4]

    final = next(record for record in records if record["kind"] == "final")
    (stock,) = (finalist for finalist in final["entrants"] if finalist["name"] == "stock")
    rounds = frames["final_rounds"].query("shape == 1 and rival == 'stock'")
    longest = rounds.query("context_tokens == 131072")
    assert list(longest["time_us"]) == stock["microseconds"][2]
    assert list(longest["round"]) == list(range(1, 16))
    assert set(longest["read_bytes"]) == {stock["bytes_read"][2]}
    assert rounds["candidate"].isna().all()
    assert (rounds["memory_floor_us"] < rounds["time_us"]).all()


@pytest.mark.usefixtures("fake_gpu")
def test_a_failed_candidate_has_a_cause_and_no_time(tmp_path):
    frames = load_frames(tune(tmp_path, **SMALL).folder)
    (failed,) = frames["candidates"].dropna(subset="cause").itertuples()
    assert (failed.outcome, failed.relative_error, failed.is_winner) == ("wrong", 0.5, False)
    assert frames["candidates"]["time_us"].isna().sum() == 1
    knobs = frames["candidate_knobs"].pivot(index="candidate", columns="knob", values="value")
    assert knobs.loc[failed.candidate].to_dict() == CHEAT
    assert knobs.loc[frames["winners"]["candidate"].item()].to_dict() == BEST


@pytest.mark.usefixtures("fake_gpu")
def test_an_untimed_run_has_the_same_columns_and_types(tmp_path):
    untimed = load_frames(tune(tmp_path, architecture=8.6, **SMALL).folder)
    timed = notebook.tuning().frames
    for name in NAMES:
        assert untimed[name].dtypes.to_dict() == timed[name].dtypes.to_dict(), name
    assert untimed["final_rounds"].empty and untimed["winners"].empty
    assert untimed["candidates"]["time_us"].isna().all()


def test_runs_of_different_kernels_load_into_the_same_frames():
    frames = load_frames(["tune-gdn", "tune-marlin"])
    assert set(frames["shapes"]["kernel"]) == {"gdn-prefill", "marlin"}
    assert not frames["candidates"].duplicated(["run", "candidate"]).any()
    assert frames["candidate_knobs"]["value"].notna().all()
