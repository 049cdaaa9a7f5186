"""Which references boot, and the rule that their records are read by."""

import shutil

import pytest

from genesis_lab import notebook
from genesis_lab.runs.checks import references
from genesis_lab.runs.servers import boots
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.report import findings
from scripts.recorded import DATA
from tests.made_up import TURBOQUANT, made_up_run

THREE_BITS = {"engine": {"kv_cache_dtype": "turboquant_3bit_nc"}}
COMPRESSED = {"engine": TURBOQUANT, "rounds": 1, "arms": {"k8v4": {}, "3-bit": THREE_BITS}}


def booted(run):
    return [trial.arm for trial in run.trials if trial.kind == "scoring"]


def test_each_cache_has_its_stock_and_the_uncompressed_model_judges_last():
    run = made_up_run(COMPRESSED, wrong=["k8v4"])
    assert booted(run) == [
        "reference (turboquant_k8v4 cache)",
        "reference (turboquant_3bit_nc cache)",
        references.UNCOMPRESSED,
    ]
    assert decisions.outputs(run)["output"].to_dict() == {"k8v4": "failed", "3-bit": "passed"}
    (job,) = references.jobs(run.experiment, run.trials[:-1])
    assert job.server.features.kv_cache_dtype == "auto"
    assert job.server.engine["max_model_len"] == 110, "no more than the answers need"


def test_until_it_is_judged_an_arm_has_no_verdict():
    run = made_up_run(COMPRESSED)
    del run.trials[-1]
    assert set(decisions.outputs(run)["why"]) == {decisions.UNSCORED}


def test_an_uncompressed_arms_reference_judges_too():
    run = made_up_run({"rounds": 1, "arms": {"BF16": {}, "3-bit": THREE_BITS}})
    assert booted(run) == ["reference (turboquant_3bit_nc cache)", "reference (auto cache)"]
    assert set(decisions.outputs(run)["output"]) == {"passed"}


def test_without_room_for_the_uncompressed_model_faults_are_still_found():
    run = made_up_run(COMPRESSED, wrong=["k8v4"], dead=[references.UNCOMPRESSED])
    assert decisions.outputs(run)["output"].to_dict() == {"k8v4": "failed", "3-bit": "passed"}
    assert any("uncompressed model did not run" in line for line in findings.sentences(run))


@pytest.mark.parametrize(
    "option", [{"mamba_ssm_cache_dtype": "float16"}, {"quantization": "fp8"}, {"dtype": "half"}]
)
def test_stock_shares_an_arms_lossy_choices_and_nothing_else(option):
    arms = {"plain": {}, "lossy": {"engine": option | {"enforce_eager": True}}}
    by_name = references.stock_references(AblationExperiment.from_keys({"arms": arms}))
    server, scored = by_name["reference (like lossy)"]
    assert scored == ["lossy"] and option.items() <= server.engine.items()
    assert "enforce_eager" not in server.engine


def test_a_reference_model_judges_and_the_experiments_own_is_stock():
    experiment = AblationExperiment.from_keys({"reference": {"model": "org/original"}})
    assert references.uncompressed_server(experiment).model == "org/original"
    assert (
        references.stock_server_like(experiment, experiment.servers["stock"]).model
        == experiment.model
    )


@pytest.mark.parametrize(("least", "output"), [(0.9, "passed"), (0.995, "failed")])
def test_a_users_min_agreement_is_the_whole_rule(least, output):
    run = made_up_run(COMPRESSED | {"min_agreement": least})
    assert references.UNCOMPRESSED not in booted(run)
    assert set(decisions.outputs(run)["output"]) == {output}
    assert "format 1" not in " ".join(findings.sentences(run))


def test_a_run_of_format_1_keeps_the_old_rule_says_so_and_boots_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr(boots, "run_together")
    folder = shutil.copytree(DATA / "turboquant-output", tmp_path / "run")
    run = notebook.measure("turboquant-output", folder)
    assert run.format == 1
    assert decisions.outputs(run).query("output == 'failed'").index.tolist() == ["stock"]
    said = repr(notebook.ablation(out=folder).answer())
    assert "format 1" in said and "90% agreement" in said and "not finished" not in said
