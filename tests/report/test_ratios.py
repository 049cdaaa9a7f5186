"""An interval never looks like certainty."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genesis_lab.report import ratios
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import compare, decisions

TWO_ROUNDS = Path(__file__).parents[2] / "data" / "turboquant-vs-bf16"


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.14, 1.10, 1.18), "1.14x (1.10 to 1.18)"),
        ((1.139, 1.137, 1.141), "1.139x (1.137 to 1.141)"),
        ((1.14, 1.14, 1.14), "1.140x (1.139 to 1.141)"),
    ],
)
def test_close_bounds_get_another_decimal(numbers, text):
    assert ratios.with_interval(*numbers) == text


@given(st.floats(0.01, 100), st.floats(0, 0.02))
def test_the_bounds_differ_and_hold_the_ratio(centre, half_width):
    ratio, low, high = map(float, ratios.rounded(centre, centre - half_width, centre + half_width))
    assert low < high
    assert low <= ratio <= high


def test_a_recorded_workload_with_one_request_borrows_its_noise():
    run = registry.open_run(TWO_ROUNDS)
    longest = decisions.verdicts(run).dropna(subset="ratio").iloc[-1]
    assert longest["verdict"] == "faster"
    assert longest["low"] < 1.13 and longest["high"] > 1.15


def test_a_comparison_of_two_runs_has_the_noise_floor_too():
    before, after = registry.open_run(TWO_ROUNDS), registry.open_run(TWO_ROUNDS)
    for run in before, after:
        for trial in run.trials:
            (request,) = trial.result["workloads"][-1]["requests"]
            request["decode_seconds"], request["decode_tokens"] = 1.0, 100
    changes = compare.changes(before, after, margin=0.02)
    longest = [change for change in changes if change.measure.startswith("decode")][-1]
    assert longest.low < 0.999 and longest.high > 1.001
