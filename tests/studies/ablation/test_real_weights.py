"""Today's output check and reports, on what a real model answered on a GPU."""

import pytest

from genesis_lab.cli.explain import explanation
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.report import quality
from scripts import recorded


def test_only_stock_is_wrong_when_it_speculates_over_a_turboquant_cache():
    checks = decisions.outputs(recorded.ablation("turboquant-real-weights"))
    assert checks["output"].to_dict() == {
        "P65, k8v4": decisions.PASSED,
        "stock, k8v4": decisions.FAILED,
        "recommended, k8v4": decisions.PASSED,
        "recommended, 3-bit": decisions.PASSED,
        "P65, 3-bit": decisions.PASSED,
    }
    # The rule of format 1 would have failed it.
    assert checks.loc["recommended, 3-bit", "agreement"] < 0.9


def test_ten_right_arms_in_a_row_pass():
    checks = decisions.outputs(recorded.ablation("cache-quality"))
    assert list(checks["output"]) == [decisions.PASSED] * 10


@pytest.mark.parametrize("cache", ["turboquant_k8v4", "turboquant_3bit_nc"])
def test_each_kind_of_planted_fault_is_caught(cache):
    verdicts = recorded.planted_faults().loc[cache, "output"]
    assert verdicts["none"] == decisions.PASSED
    assert set(verdicts[["length:26", "page:26", "page:4", "scale:1.5"]]) == {decisions.FAILED}


def test_an_arm_that_is_wrong_on_one_workload_is_given_that_workloads_figures():
    run = recorded.ablation("planted-faults/turboquant_3bit_nc")
    checks = decisions.output_checks(run)["scale:1.5"]
    (wrong,) = [own for own in checks.by_workload.values() if own.is_wrong]
    said = quality.output_sentence(run, "scale:1.5")
    assert "WRONG on" in said and f"{wrong.distance.arm:.3f} nats per token over 2,048" in said


def test_explain_gives_each_presets_cost_and_names_the_model():
    said = " ".join(explanation("P67").split())
    assert "SmolLM2-135M-Instruct" in said
    for cost in recorded.cache_costs().loc["recommended"].itertuples():
        assert f"{cost.increase:.1%} for {cost.Index}" in said
    assert "Cache's cost" not in explanation("P77")
