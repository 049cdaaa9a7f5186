import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from genesis_lab.analysis import effects
from genesis_lab.cli import compare
from genesis_lab.errors import InputError
from genesis_lab.report import comparison
from genesis_lab.report.changes import IMPROVEMENT, REGRESSION, SAME, SpeedSamples, speed_changes
from genesis_lab.runs.servers import real_use
from genesis_lab.studies import comparing, registry
from genesis_lab.studies.tuning.folder import WRONG
from scripts.recorded import DATA
from tests.cli.test_commands import cli
from tests.made_up import TURBOQUANT, made_up_run
from tests.studies.cliff.fake_servers import STEP, FakeServer, FakeServers, run_search

KEYS = {"engine": TURBOQUANT, "patches": "P67", "workloads": "code"}


def regressed(before, after, **options):
    """Returns the subject and measure of each regression."""
    changes = comparison.regressions(comparing.compare_runs(before, after, **options))
    return [(change.subject, change.measure) for change in changes]


@pytest.mark.parametrize(
    ("fault", "measure"),
    [
        ({"speeds": {"P67": 9.0}}, "decode, code"),
        ({"wrong": ["P67"], "speeds": {"P67": 30.0}}, "output"),
        ({"dead": ["P67"]}, "failed boots"),
        ({"idle": ["P67"]}, "P67"),
    ],
)
def test_a_fault_is_a_regression_when_it_comes_and_not_when_it_stays_or_goes(fault, measure):
    good = made_up_run(KEYS)
    bad = made_up_run(KEYS, **fault)
    assert ("P67", measure) in regressed(good, bad)
    assert {subject for subject, _ in regressed(good, bad)} == {"P67"}
    assert regressed(bad, good) == regressed(bad, bad) == []


def test_wrong_output_gets_no_speed_and_counts_in_a_new_arm():
    wrong = made_up_run(KEYS, wrong=["P67"], speeds={"P67": 30.0})
    changes = comparing.compare_runs(made_up_run(KEYS), wrong)
    assert not any(change.ratio for change in changes if change.subject == "P67")
    assert regressed(made_up_run(KEYS | {"patches": "P65"}), wrong) == [("P67", "output")]
    notes = comparing.comparison_notes(wrong, wrong, comparing.compare_runs(wrong, wrong))
    assert notes == ["Output is wrong in both runs with P67."]


def test_a_wide_margin_or_a_single_boot_shows_no_regression():
    slower = {"speeds": {"P67": 9.0}}
    assert regressed(made_up_run(KEYS), made_up_run(KEYS, **slower), margin=0.2) == []
    one_round = KEYS | {"rounds": 1}
    changes = comparing.compare_runs(made_up_run(one_round), made_up_run(one_round, **slower))
    assert comparison.headline(changes) == "No regression shown: 2 the same and 4 undecided"


def test_a_probe_that_stops_passing_is_a_regression():
    def run_with_probe(is_right):
        run = made_up_run(KEYS)
        probe = {"name": "agent", "outcome": "answered", "prompt_tokens": 9, "is_empty": False}
        result = {"probes": [probe | {"is_right": is_right}]}
        run.trials.append(replace(run.trials[0], kind=real_use.REAL_USE.name, result=result))
        return run

    assert regressed(run_with_probe(True), run_with_probe(False)) == [("stock", "real use, agent")]
    assert (
        regressed(run_with_probe(True), run_with_probe(None))
        == regressed(run_with_probe(True), made_up_run(KEYS))
        == []
    )


def test_a_lost_needle_is_a_regression():
    before, after = made_up_run(KEYS), made_up_run(KEYS)
    for run in (before, after):
        for trial in run.trials[:6]:
            is_lost = run is after and (trial.arm, trial.round) == ("P67", 2)
            trial.result["workloads"][0]["requests"][0]["recalled"] = not is_lost
    assert regressed(before, after) == [("P67", "needles")]


def boot_samples(rng, level=1.0):
    return pd.DataFrame({"boot": range(3), "value": level * rng.lognormal(0, 0.05, 3)})


def test_one_pair_has_the_interval_of_effects_and_a_longer_time_is_slower():
    rng = np.random.default_rng(0)
    old, new = boot_samples(rng), boot_samples(rng, 2)
    expected = effects(pd.concat([old.assign(arm="a"), new.assign(arm="b")]), "a").iloc[0]
    speed, time = (
        next(speed_changes([SpeedSamples("", "", "", old, new, is_duration)], 0.02))
        for is_duration in (False, True)
    )
    assert [speed.low, speed.high] == pytest.approx([expected.low, expected.high])
    assert [time.low, time.high] == pytest.approx([1 / expected.high, 1 / expected.low])
    assert (speed.verdict, time.verdict) == (IMPROVEMENT, REGRESSION)


def test_noise_alone_is_rarely_a_regression_however_many_arms_there_are():
    rng = np.random.default_rng(0)
    false_alarms = 0
    for _ in range(40):
        pairs = [
            SpeedSamples(str(arm), "", "", boot_samples(rng), boot_samples(rng))
            for arm in range(10)
        ]
        false_alarms += bool(comparison.regressions(list(speed_changes(pairs, 0.02))))
    # Uncorrected, 9 are to be expected.
    assert false_alarms <= 3


def test_a_cliff_must_move_by_more_than_its_resolution(no_forecast):
    def dying_at(tokens, admits=200_000, **keys):
        return run_search(FakeServers(lambda _: FakeServer(admits, tokens)), **keys)

    before = dying_at(100_000)
    shorter_prompt = [("stock", "longest prompt, its own sizing")]
    assert regressed(before, dying_at(100_000 - 3 * STEP)) == shorter_prompt
    assert regressed(before, dying_at(100_000, admits=50_000)) == shorter_prompt
    assert regressed(before, dying_at(100_000 - STEP // 2)) == []
    assert regressed(before, dying_at(100_000, target=20_000)) == []


def test_a_broken_candidate_and_a_slower_winner_are_regressions():
    before, again = (
        registry.open_run(DATA / name) for name in ("tune-attention", "tune-attention-again")
    )
    assert {change.verdict for change in comparing.compare_runs(before, again)} == {SAME}
    after = copy.deepcopy(again)
    key = next(iter(after.candidates))
    after.candidates[key] = replace(after.candidates[key], outcome=WRONG)
    for finalist in after.finals[1].finalists:
        finalist.microseconds[0] = [time * 1.1 for time in finalist.microseconds[0]]
    assert regressed(before, after) == [
        ("shape 1", "wrong, hung or faulted candidates"),
        ("shape 2", "winner, 4,096 tokens"),
    ]


def edited_quickstart(folder, name, edit):
    copied = shutil.copytree(DATA / "quickstart", folder)
    for file in copied.glob(f"trials/*{name}*"):
        trial = json.loads(file.read_text())
        edit(trial["result"])
        file.write_text(json.dumps(trial))
    return copied


def test_the_command_exits_1_on_a_regression(tmp_path, capsys):
    def slow_down(result):
        for workload in result["workloads"]:
            workload["requests"][0]["decode_seconds"] *= 4

    slower = edited_quickstart(tmp_path / "a b", "P77", slow_down)
    process = cli("compare", DATA / "quickstart", slower, "--json")
    report = json.loads(process.stdout)
    assert (process.returncode, report["regression"]) == (1, True)
    assert report["verdict"] == "Regression in P77 (decode, prose) and P77 (decode, code)"
    assert compare.print_comparison(slower, DATA / "quickstart", 0.02, False) == 0
    assert "4.00x" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("cliff-27b", "is ablation, and the second's is cliff"),
        ("turboquant-vs-bf16", "share no arm"),
        ("turboquant-output", "share no workload"),
        ("missing", "holds no run"),
        (".", "A run lies inside it"),
    ],
)
def test_runs_that_cannot_be_compared(other, cause):
    with pytest.raises(InputError, match=cause):
        compare.print_comparison(DATA / "quickstart", DATA / other, 0.02, False)


def test_damage_is_bad_input_and_no_regression(tmp_path):
    damaged = edited_quickstart(tmp_path / "run", "P77", lambda result: result.pop("receipts"))
    with pytest.raises(InputError, match=r"is damaged .*receipts"):
        compare.print_comparison(DATA / "quickstart", damaged, 0.02, False)
    header = damaged / "run.json"
    header.write_text(header.read_text().replace('"rounds"', '"round"'))
    with pytest.raises(InputError, match="run: unknown key 'round'"):
        registry.open_run(damaged)
