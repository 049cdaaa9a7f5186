"""A report warns of a patch that should have run and did not, and of one that the user named."""

import pytest

from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.report import findings, idle_patches, page
from tests.made_up import TURBOQUANT, made_up_run

FLASHINFER = {"applies": False, "reason": "GDN prefill runs on flashinfer, not Triton"}
APPLIES = {"applies": True, "reason": ""}
BROKEN = {"applies": None, "reason": "its check raised KeyError"}
PLAIN_TURBOQUANT = {"kv_cache_dtype": "turboquant_k8v4", "max_num_batched_tokens": 2048}


def idle_run(patches, *receipts, engine=None, prompt_tokens=100, **measured):
    """No patch of the arm `own` ran. Each of `receipts` is what one more process recorded."""
    keys = {
        "arms": {"stock": {}, "own": {"patches": patches}},
        "engine": engine or {},
        "workloads": [{"kind": "length", "prompt_tokens": prompt_tokens}],
    }
    run = made_up_run(keys, idle=["own"])
    for trial in run.trials:
        if trial.arm == "own":
            first = trial.result["receipts"][0]
            trial.result["receipts"] += [first | receipt for receipt in receipts]
            trial.result["workloads"][0] |= measured
    return run


def warned_of(run):
    return {sentence.split()[0] for sentence in idle_patches.arm_warnings(run, "own")}


@pytest.mark.parametrize(
    ("checks", "is_warned_of"),
    [([], True), ([FLASHINFER], False), ([FLASHINFER, APPLIES], True), ([BROKEN], True)],
    ids=["forecast alone", "no", "one stage of two", "broken check"],
)
def test_the_workers_overrule_the_forecast(checks, is_warned_of):
    workers = [{"checks": {"PN59": check}} for check in checks]
    run = idle_run("recommended", {"forecast": {"PN59": True}}, *workers)
    assert ("PN59" in warned_of(run)) == is_warned_of
    assert decisions.verdicts(run).set_index("arm").loc["own", "verdict"] == "never engaged"


@pytest.mark.parametrize(
    ("traffic", "patch_id", "is_warned_of"),
    [
        ({"engine": PLAIN_TURBOQUANT}, "P40", True),
        ({"engine": TURBOQUANT}, "P40", False),
        ({"engine": TURBOQUANT}, "P67", True),
        ({"engine": TURBOQUANT, "drafts": 0}, "P67", False),
        ({"engine": PLAIN_TURBOQUANT, "prompt_tokens": 2048}, "P38", False),
        ({"engine": PLAIN_TURBOQUANT, "prompt_tokens": 2049}, "P38", True),
        ({"engine": PLAIN_TURBOQUANT, "cache_hits": 64}, "P38", True),
        ({"prompt_tokens": 511}, "PN12", False),
        ({"prompt_tokens": 512}, "PN12", True),
        ({"prompt_tokens": 512, "engine": {"max_num_batched_tokens": 256}}, "PN12", False),
        ({"engine": {"reasoning_parser": "qwen3"}}, "P61c", False),
    ],
)
def test_a_presets_patch_must_be_within_the_traffics_reach(traffic, patch_id, is_warned_of):
    assert (patch_id in warned_of(idle_run("recommended", **traffic))) == is_warned_of


def test_a_step_is_as_long_as_the_server_says():
    engine = {"kv_cache_dtype": "turboquant_k8v4"}
    assert "P38" not in warned_of(idle_run("recommended", engine=engine, prompt_tokens=3000))
    served = {"max_num_batched_tokens": 2048}
    assert "P38" in warned_of(idle_run("recommended", served, engine=engine, prompt_tokens=3000))


def test_a_requirement_is_excused_unless_it_is_named_too():
    assert warned_of(idle_run("P38", engine=TURBOQUANT)) == {"P38"}
    assert warned_of(idle_run("P38,P40", engine=TURBOQUANT)) == {"P38", "P40"}


def test_a_named_patch_gets_the_reason():
    run = idle_run("PN59,PN12", {"checks": {"PN59": FLASHINFER, "PN12": APPLIES}})
    pn12, pn59 = idle_patches.arm_warnings(run, "own")
    assert pn12.endswith("on 100-token prompt: no prompt filled a step with 512 tokens.")
    assert "never engaged on 100-token prompt: it applies when the model has GDN layers" in pn59
    assert pn59.endswith(f" Here {FLASHINFER['reason']}.")
    assert "no: GDN prefill runs on flashinfer" in repr(page.receipts(run))
    assert "applies" not in repr(page.receipts(idle_run("PN59")))


def test_a_presets_patches_that_cannot_apply_get_one_short_line():
    run = idle_run("recommended")
    count = len(run.experiment.planned_patches("own"))
    paragraph = findings.arm_paragraphs(run)["own"]
    assert paragraph.endswith(f" {count} of its patches had nothing to do here.")
    assert "installed but never engaged" not in paragraph
