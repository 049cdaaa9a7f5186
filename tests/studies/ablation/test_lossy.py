"""What the output check grants an arm's lossy patches."""

import pytest

from genesis_lab.runs.checks import references
from genesis_lab.runs.checks.lossy import allowed_nats
from genesis_lab.stats.distance import FAST_PRESET_NATS, LOSSY_PATCH_NATS
from genesis_lab.studies.ablation import decisions
from scripts import recorded


@pytest.mark.parametrize(
    ("patch_ids", "nats"),
    [
        ([], 0),
        (["GL7"], FAST_PRESET_NATS),
        (["P82"], LOSSY_PATCH_NATS),
        (["GL7", "P23"], LOSSY_PATCH_NATS),
        (["THEIRS1"], LOSSY_PATCH_NATS),
    ],
)
def test_only_a_measured_patch_is_held_to_the_budget_of_fast(patch_ids, nats):
    assert allowed_nats(patch_ids) == nats


def test_gl7_on_a_gpu_is_within_that_budget():
    check = decisions.output_checks(recorded.ablation("int8-prefill-output"))["fast"]
    assert not check.is_wrong
    assert check.overall.distance.limit < 0.015


def test_an_arm_of_fast_fails_at_the_distance_of_plain_int8():
    run = recorded.ablation("int8-prefill-output")
    (boot,) = (trial.id for trial in run.trials if trial.arm == "fast" and trial.round)
    for answer in references.recorded_distances(run.trials)[boot]:
        answer["regrets"] += [(position, 0.25, 0) for position in range(0, answer["tokens"], 9)]
    outputs = decisions.outputs(run)
    assert 0.025 < outputs.loc["fast", "distance"] < 0.035
    assert outputs["output"].to_dict() == {"stock": decisions.PASSED, "fast": decisions.FAILED}
