"""The score and the time to an answer, in the frames, the sentences and the figure."""

import re
from pathlib import Path

import pytest
import yaml
from matplotlib.figure import Figure
from scipy import stats

from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.studies import registry
from tests.made_up import made_up_run, sections_of

FREE, NONE, SOME = (f"thinking_token_budget={level}" for level in ("unset", 0, 64))
KEYS = {
    "engine": {"reasoning_parser": "qwen3"},
    "sweep": {"request.thinking_token_budget": [None, 0, 64]},
    "workloads": "arithmetic",
    "rounds": 4,
}
# By arm: the rounds in which its one answer is right, and the seconds that it takes in round 1.
RESULTS = {FREE: ({1, 2}, 10), NONE: (set(), 1), SOME: ({1, 2, 3, 4}, 4)}


def scored_run(keys=KEYS, results=RESULTS, **options):
    run = made_up_run(keys, **options)
    for trial in TIMING.ok_in(run.trials):
        right_rounds, seconds = results[trial.arm]
        trial.result["workloads"][0]["requests"][0] |= {
            "correct": trial.round in right_rounds,
            "finish_reason": "length" if (trial.arm, trial.round) == (FREE, 4) else "stop",
            "wall_seconds": seconds + 0.2 * (trial.round - 1),
            "token_ids": [seconds],
        }
    return run


def test_the_frame_has_each_arms_score_and_time_with_their_intervals():
    frames = sections_of(scored_run()).frames
    rows = frames["scores"].set_index("arm")
    assert rows["score"].to_dict() == {FREE: 0.5, NONE: 0, SOME: 1}
    assert rows["cut_off"].to_dict() == {FREE: 1, NONE: 0, SOME: 0}
    for row in rows.itertuples():
        wilson = stats.binomtest(row.correct, 4).proportion_ci(method="wilson")
        assert (row.score_low, row.score_high) == pytest.approx(tuple(wilson))
        seconds = frames["requests"].query("arm == @row.Index")["wall_s"]
        interval = stats.ttest_1samp(seconds, 0).confidence_interval()
        assert row.answer_s == pytest.approx(seconds.mean())
        assert (row.answer_low_s, row.answer_high_s) == pytest.approx(tuple(interval))


def test_the_report_leads_with_the_trade():
    shown = sections_of(scored_run())
    headline, free, *_ = repr(shown.answer()).splitlines()
    assert headline == (
        f"The quickest to answer is {NONE} (0 of 4 right, in 1.3 s each); "
        f"the best score is that of {SOME} (4 of 4 right, in 4.3 s each)."
    )
    assert "quickest" not in shown.figure().caption
    assert "it got 2 of 4 right (15% to 85%), in 10.3 s" in free
    assert "In 1 of them it was cut off" in free
    assert "token for token" not in repr(shown.answer())
    assert "time to an answer (s)" in repr(shown.speed())
    assert "request.thinking_token_budget=64" in repr(shown.setup())


@pytest.mark.parametrize("rounds", [1, 4])
def test_the_figure_has_a_labelled_point_for_each_budget(rounds):
    shown = sections_of(scored_run(KEYS | {"rounds": rounds}))
    expected = shown.frames["scores"][["answer_s", "score"]].to_numpy().tolist()
    own_axes = Figure().subplots()
    shown.quality(ax=own_axes)
    for ax in (shown.quality().figure.axes[0], own_axes):
        assert ax.lines[0].get_xydata().tolist() == expected
        assert {text.get_text() for text in ax.texts} >= set(RESULTS)
    assert shown.quality().caption.startswith("The quickest to answer")


def test_a_budget_that_never_acted_is_named():
    answer = repr(sections_of(scored_run(results=RESULTS | {SOME: RESULTS[FREE]})).answer())
    (line,) = (line for line in answer.splitlines() if "token for token" in line)
    assert line.startswith(f"- {SOME}:")


def test_between_patches_the_headline_is_still_of_speed_and_wrong_output_is_not_drawn():
    keys = {"patches": "P77, P82", "workloads": "arithmetic"}
    results = dict.fromkeys(("stock", "P77", "P82"), ({1}, 2))
    shown = sections_of(scored_run(keys, results, speeds={"P77": 20}, wrong=["P82"]))
    assert repr(shown.answer()).startswith("Output is wrong with P82; P77 decodes at 2.00x")
    assert {text.get_text() for text in shown.quality().figure.axes[0].texts} - {""} == {
        "stock",
        "P77",
    }


def test_dummy_weights_have_no_score():
    shown = sections_of(scored_run(KEYS | {"dummy_weights": True}))
    assert shown.frames["scores"].empty and "right" not in repr(shown.answer())


def test_the_experiments_in_the_manual_load():
    page = Path(__file__).parents[3] / "docs" / "bounded-thinking.md"
    whole, *changes = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S))
    assert len(registry.load_experiment(whole).servers) == 5
    del whole["sweep"]
    assert changes
    for keys in changes:
        assert len(registry.load_experiment(whole | keys).servers) > 1
