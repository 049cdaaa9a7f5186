"""P77's policy. Its effect on a real server is in tests/notebooks/test_live_ablation.py."""

from hypothesis import given
from hypothesis import strategies as st

from genesis_lab.catalogue.plan import resolve
from genesis_lab.patches.speculation._draft_depth import Policy
from genesis_lab.patches.speculation.adaptive_ngram import PREFIX, DepthSchedule


def depths(matches, configured=5, by_batch_size=None, **tunables):
    """The depth of each step, on text where step i could accept `matches[i]` drafts."""
    environ = {"GENESIS_PATCHES": "P77"} | {PREFIX + k: v for k, v in tunables.items()}
    settings = resolve(environ).settings["P77"]
    policy = Policy(**{name.removeprefix(PREFIX).lower(): v for name, v in settings.items()})
    schedule, chosen = DepthSchedule(policy, configured, by_batch_size), []
    for match in matches:
        chosen.append(schedule[1])
        if chosen[-1]:
            schedule.accepted.append(min(match, chosen[-1]))
    return chosen


def test_stops_drafting_on_text_that_does_not_repeat_and_probes_now_and_then():
    assert depths([0] * 216) == [5] * 10 + [0] * 100 + [1] * 5 + [0] * 100 + [1]


def test_keeps_the_full_depth_on_text_that_repeats():
    assert set(depths([5] * 200)) == {5}


def test_climbs_back_when_the_text_starts_to_repeat():
    assert depths([0] * 20 + [5] * 120)[110:] == [1] * 5 + [3] * 10 + [5] * 15


def test_settles_just_above_what_is_accepted():
    assert set(depths([2] * 100)[10:]) == {3}


def test_hysteresis_holds_a_depth_near_its_edge():
    wavering = [2, 3] * 100
    assert set(depths(wavering)[20:]) == {5}
    assert set(depths(wavering, HYSTERESIS_DOWN="0")[20:]) == {3, 5}


def test_never_stops_when_zero_is_not_a_step():
    assert set(depths([0] * 100, STEPS="2,4")[10:]) == {2}


def test_stays_under_vllms_own_limit_by_batch_size():
    assert set(depths([5] * 30, by_batch_size=[0, 2])) == {2}


@given(st.lists(st.integers(0, 8), max_size=300), st.integers(1, 8))
def test_only_picks_depths_that_have_a_graph(matches, configured):
    allowed = {step for step in (0, 1, 3, 5) if step < configured} | {configured}
    assert set(depths(matches, configured)) <= allowed
