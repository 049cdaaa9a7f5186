"""Designs, early stopping and blame, over made-up trials whose truth is known."""

import math
import random

import pytest

from genesis_lab.studies.ablation import blame, decisions, factors, preview
from genesis_lab.studies.ablation.experiment import AblationExperiment, AblationRun
from genesis_lab.studies.ablation.report import findings
from genesis_lab.studies.ablation.search import SEARCH
from tests.made_up import RIG, finish, sections_of

NAMES = [f"F{i}" for i in range(20)]


def sweep(keys, speed=lambda on: 1, fault=lambda on: None, seed=0, count=4):
    """`speed` and `fault` take the factors that are on. A fault is "crash" or "wrong"."""
    changes = {name: {"env": {name: 1}} for name in NAMES[:count]}
    experiment = AblationExperiment.from_keys({"factors": changes, "workloads": "prose"} | keys)
    run, dice, on = AblationRun(None, experiment, RIG, None, "2000-01-02"), random.Random(seed), {}
    while jobs := SEARCH.next_jobs(experiment, run.trials):
        job, number = jobs[0], 3 * (len(run.trials) + 1)
        on[f"{number:03}-{job.arm}"] = own = set(job.server.env)
        drift = random.Random(f"{seed}/{job.round}").gauss(0, 0.02)
        pace = 10 * speed(own) * math.exp(drift + dice.gauss(0, 0.01))
        cause = "KeyError" if job.kind == "timing" and fault(own) == "crash" else None
        agreed = lambda answer: 20 if fault(on[answer.trial]) == "wrong" else 99  # noqa: E731
        run.trials.append(finish(job, number, pace, agreed, cause=cause))
    return blame.with_tried_arms(run)


def spoilt(on):
    """F0 gains, F1 gains alone but spoils F0, and the others do nothing."""
    return 1.2 ** ("F0" in on) * 1.05 ** ("F1" in on) * 0.85 ** ({"F0", "F1"} <= on)


def test_a_factorial_splits_the_bundles_gain_and_names_what_is_better_removed():
    run = sweep({"design": "factorial", "rounds": 2}, spoilt)
    rows = factors.effects(run).set_index(["kind", "factors"])["ratio"].sort_index()
    assert rows["share"].prod() == pytest.approx(rows["bundle"].item())
    assert rows["bundle"].item() == pytest.approx(1.2 * 1.05 * 0.85, 0.02)
    assert rows["share"].iloc[0] == pytest.approx(1.2 * 0.85**0.5, 0.02)
    said = " ".join(findings.sentences(run))
    assert "F0 and F1 interact" in said and said.count("better removed") == 1
    assert "F1 is better removed from the bundle: 1.1" in said


def test_leaving_one_out_names_it_too():
    said = " ".join(findings.sentences(sweep({"design": "leave-one-out"}, spoilt)))
    assert "F1 is better removed" in said and said.count("better removed") == 1


def test_twenty_factors_in_forty_boots():
    def speed(on):
        return 1.05 ** (len(on & {"F3", "F11", "F17"}) + ({"F3", "F17"} <= on))

    runs = [sweep({"design": "screening"}, speed, seed=seed, count=20) for seed in range(20)]
    assert sum(trial.kind == "timing" for trial in runs[0].trials) == 40
    right = [run for run in runs if findings.headline(run).endswith("and F11; F3 and F17 interact")]
    assert len(right) >= 17
    shown = sections_of(right[0])
    assert "F3 and F17" in repr(shown.figure()) and "interaction" in repr(shown.factors())


def test_a_screen_claims_no_speed_for_a_factor_whose_output_is_wrong():
    run = sweep({"design": "screening"}, spoilt, lambda on: "F0" in on and "wrong")
    assert factors.effects(run).iloc[0]["verdict"] == "undecided"
    assert "Output is wrong" in findings.headline(run)
    assert "`design: blame`" in " ".join(findings.sentences(run))


def test_a_decided_sweep_stops_early_with_wider_intervals_and_an_undecided_one_goes_on():
    keys = {"design": "add-one", "rounds": 12, "stop_early": True}
    run = sweep(keys, lambda on: 1.5 ** len(on), count=2)
    assert "stopped after 3 of 12 rounds" in findings.sentences(run)[-1]
    fixed = sweep({"design": "add-one"}, lambda on: 1.5 ** len(on), count=2)
    assert (decisions.verdicts(run)["low"] < decisions.verdicts(fixed)["low"])[1:].all()
    assert len(sweep(keys, lambda on: 1.008 ** len(on), count=2).trials) > 3 * 3 + 1


def test_the_previews_smallest_effect_is_found_about_four_times_in_five():
    keys = {"design": "add-one", "rounds": 4, "dummy_weights": True}
    gain = 1 + preview.min_detectable_effect(sweep(keys, count=2).experiment)
    runs = (sweep(keys, lambda on: gain ** ("F0" in on), seed=s, count=2) for s in range(60))
    assert 40 <= sum(decisions.verdicts(run)["verdict"][1] == "faster" for run in runs) <= 56


@pytest.mark.parametrize("kind", ["crash", "wrong"])
@pytest.mark.parametrize("culprits", [["F13"], ["F2", "F19"], ["F0", "F7", "F8"]], ids=str)
def test_blame_finds_the_smallest_set(kind, culprits):
    run = sweep({"design": "blame"}, fault=lambda on: set(culprits) <= on and kind, count=20)
    fault = "crashes" if kind == "crash" else "gives wrong output"
    assert findings.headline(run).endswith(f"{fault} is {' + '.join(culprits)}")
    assert len(run.experiment.servers) <= 2 + 2 * math.log2(20) * len(culprits)
    assert any(trial.kind == "scoring" for trial in run.trials) == (kind == "wrong")
    shown = sections_of(run)
    assert culprits[0] in repr(shown.figure()) and "try 1" in repr(shown.setup())


@pytest.mark.parametrize(
    ("fault", "said"), [(None, "no fault was found"), ("crash", "not to blame")]
)
def test_blame_without_a_culprit(fault, said):
    keys = {"design": "blame", "baseline": "stock"}
    assert said in findings.headline(sweep(keys, fault=lambda on: fault))


def test_a_lossy_patch_gets_a_plot_of_speed_against_quality():
    lossy = sweep({"design": "add-one", "factors": "P23"})
    assert "the same quality, 0.99" in repr(sections_of(lossy).quality())
    assert "needs a lossy patch" in repr(sections_of(sweep({"design": "add-one"})).quality())
