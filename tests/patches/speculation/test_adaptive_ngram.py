"""P77's policy. Its effect on a real server is in test_live_ablation.py."""

from hypothesis import given
from hypothesis import strategies as st

from genesis_lab.catalogue.plan import resolve
from genesis_lab.patches.speculation.adaptive_ngram import (
    PREFIX,
    DepthSchedule,
    policy_from_settings,
)


def simulate_depths(match_lengths, max_depth=5, depth_by_batch_size=None, **tunables):
    """Returns the depth of each step, on text where step i could accept `match_lengths[i]`."""
    variables = {PREFIX + name: value for name, value in tunables.items()}
    settings = resolve({"GENESIS_PATCHES": "P77"} | variables).settings["P77"]
    schedule = DepthSchedule(policy_from_settings(settings), max_depth, depth_by_batch_size)
    depths = []
    for match_length in match_lengths:
        depth = schedule[1]
        depths.append(depth)
        if depth:
            schedule.accepted_per_request.append(min(match_length, depth))
    return depths


def test_stops_drafting_on_text_that_does_not_repeat_and_probes_periodically():
    assert simulate_depths([0] * 216) == [5] * 10 + [0] * 100 + [1] * 5 + [0] * 100 + [1]


def test_keeps_the_full_depth_on_text_that_repeats():
    assert set(simulate_depths([5] * 200)) == {5}


def test_climbs_back_when_the_text_starts_to_repeat():
    assert simulate_depths([0] * 20 + [5] * 120)[110:] == [1] * 5 + [3] * 10 + [5] * 15


def test_settles_just_above_what_is_accepted():
    assert set(simulate_depths([2] * 100)[10:]) == {3}


def test_hysteresis_holds_a_depth_near_its_threshold():
    alternating = [2, 3] * 100
    assert set(simulate_depths(alternating)[20:]) == {5}
    assert set(simulate_depths(alternating, HYSTERESIS_DOWN="0")[20:]) == {3, 5}


def test_never_stops_when_zero_is_not_a_step():
    assert set(simulate_depths([0] * 100, STEPS="2,4")[10:]) == {2}


def test_stays_under_vllms_own_limit_by_batch_size():
    assert set(simulate_depths([5] * 30, depth_by_batch_size=[0, 2])) == {2}


@given(st.lists(st.integers(0, 8), max_size=300), st.integers(1, 8))
def test_only_picks_depths_that_have_a_graph(match_lengths, max_depth):
    allowed = {step for step in (0, 1, 3, 5) if step < max_depth} | {max_depth}
    assert set(simulate_depths(match_lengths, max_depth)) <= allowed
