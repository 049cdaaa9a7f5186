import pytest

from genesis_lab.errors import InputError
from genesis_lab.report import failed_boots
from genesis_lab.runs import executor
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.report import findings
from genesis_lab.studies.ablation.search import SEARCH
from genesis_lab.workloads import needles
from genesis_lab.workloads.prompts import Workload
from tests.made_up import made_up_run

NEEDLE = {"kind": "needle", "prompt_tokens": 256, "output_tokens": 32, "requests": 2}


class OneTokenACharacter:
    def tokenize(self, text, special_tokens=False):
        return list(text.encode())


def test_needles_lie_at_even_depths_in_prompts_of_the_exact_length():
    workload = Workload(kind="needle", prompt_tokens=10_000, requests=5)
    for request, depth in enumerate((0.1, 0.3, 0.5, 0.7, 0.9)):
        prompt = bytes(workload.prompt(OneTokenACharacter(), 1, request)).decode()
        assert len(prompt) == 10_000
        assert prompt.index(needles.passphrase(1, request)) / 10_000 == pytest.approx(
            depth, abs=0.02
        )


@pytest.mark.parametrize("keys", [{"prompt_tokens": 100}, {"output_tokens": 8}])
def test_a_needle_needs_room(keys):
    with pytest.raises(InputError, match="a needle needs 256 prompt_tokens and 32 output_tokens"):
        AblationExperiment.from_keys({"workloads": [NEEDLE | keys]})


def test_a_faster_arm_that_loses_a_needle_is_not_praised():
    run = made_up_run({"patches": "PN26b", "workloads": [NEEDLE]}, speeds={"PN26b": 20})
    for trial in run.trials[:-1]:
        # Neither arm finds the needle of round 2.
        lost = trial.round == 2 or (trial.arm, trial.round) == ("PN26b", 3)
        trial.result["workloads"][0]["requests"][0]["recalled"] = not lost
    assert findings.headline(run) == "Needles that stock finds are lost with PN26b"
    assert (
        "recalled 1 of 3 needles, and missed 1 that the baseline"
        in findings.arm_paragraphs(run)["PN26b"]
    )


def test_a_needle_lost_to_a_smaller_cache_is_a_cost():
    arms = {"stock": {}, "3-bit": {"engine": {"kv_cache_dtype": "turboquant_3bit_nc"}}}
    run = made_up_run({"arms": arms, "workloads": [NEEDLE]}, speeds={"3-bit": 20})
    for trial in (trial for trial in run.trials if trial.kind == "timing"):
        lost = (trial.arm, trial.round) == ("3-bit", 3)
        trial.result["workloads"][0]["requests"][0]["recalled"] = not lost
    assert findings.headline(run).startswith("3-bit decodes at 2.00x")
    assert "recalled: a cost of its compressed cache" in findings.arm_paragraphs(run)["3-bit"]


@pytest.mark.boot
@pytest.mark.slow
def test_a_real_model_recalls_them(tmp_path):
    keys = {"engine": {"max_model_len": 512}, "rounds": 1, "workloads": [NEEDLE]}
    # Stops before the reference boots.
    run = executor.execute(
        SEARCH, AblationExperiment.from_keys(keys), tmp_path, budget_minutes=0.01
    )
    assert failed_boots.failures(run).to_dict("records") == []
    assert decisions.recall(run).loc["stock"].tolist() == [2, 2, 0]
