"""`request` in a workload, an arm, a sweep and a design."""

import datetime
import pickle

import pytest

from genesis_lab import shipped
from genesis_lab.errors import InputError
from genesis_lab.runs import executor, folder
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import best_arm, decisions
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.search import SEARCH
from genesis_lab.workloads import request_fields, timing
from tests.made_up import made_up_run

BUDGET = "thinking_token_budget"
THINKS = {"reasoning_parser": "qwen3"}


def load(**keys):
    return registry.load_experiment({"engine": THINKS, "workloads": "prose"} | keys)


def sent(experiment, arm):
    return experiment.timed_workloads_of(arm)[0].sampling(1, 0)


def in_an_arm(**fields):
    return {"arms": {"mine": {"request": fields}}}


def in_a_workload(kind="prose", **fields):
    return {"workloads": [{"kind": kind, "request": fields}]}


def test_the_tables_cover_vllms_request_and_nothing_else():
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest

    settable = set(request_fields.SETTABLE) - {request_fields.TEMPLATE_OPTIONS}
    assert not settable & set(request_fields.RESERVED)
    assert settable | set(request_fields.RESERVED) == set(CompletionRequest.model_fields)


def test_an_arm_overrides_a_workload_whose_name_stays():
    experiment = load(
        workloads=[{"kind": "prose", "request": {"Thinking-Token-Budget": 64, "min_p": 0.1}}],
        arms={
            "own": {},
            "short": {"request": {BUDGET: 8}},
            "free": {"request": {BUDGET: None}},
        },
    )
    assert sent(experiment, "own") == {BUDGET: 64, "min_p": 0.1}
    assert sent(experiment, "short") == {BUDGET: 8, "min_p": 0.1}
    assert sent(experiment, "free") == {"min_p": 0.1}
    (short,) = experiment.timed_workloads_of("short")
    assert short.name == f"prose, min_p=0.1, {BUDGET}=64"
    # Ray sends a job to its worker so.
    assert pickle.loads(pickle.dumps(short)).fields[BUDGET] == 8


def test_workloads_that_differ_only_in_a_long_field_have_names_of_their_own():
    grammars = [{"structured_outputs": {"regex": letter * 100}} for letter in "ab"]
    experiment = load(workloads=[{"kind": "prose", "request": fields} for fields in grammars])
    one, other = (workload.name for workload in experiment.workloads)
    assert one != other and len(one) < 40
    # A grammar allows nothing after its end.
    assert sent(experiment, "stock") == grammars[0] | {"ignore_eos": False}


@pytest.mark.parametrize(
    "sweep", [{f"request.{BUDGET}": [None, 0, 64]}, {"Request": {BUDGET.upper(): [None, 0, 64]}}]
)
def test_a_sweep_makes_an_arm_for_each_level_on_the_same_server(sweep):
    experiment = load(sweep=sweep)
    assert {arm: sent(experiment, arm) for arm in experiment.servers} == {
        f"{BUDGET}=unset": {},
        f"{BUDGET}=0": {BUDGET: 0},
        f"{BUDGET}=64": {BUDGET: 64},
    }
    assert experiment.baseline_arm == f"{BUDGET}=unset"
    assert all(server.engine == THINKS for server in experiment.servers.values())


def test_a_key_inside_a_field_is_a_factor_and_keeps_its_letter_case():
    experiment = load(sweep={"request.chat_template_kwargs.Mode": ["a", "b"]})
    (workload,) = experiment.timed_workloads_of("Mode=b")
    assert workload.fields == {"chat_template_kwargs": {"Mode": "b"}}
    assert workload.sampling(1, 0) == {}


def test_a_design_mixes_request_fields_with_patches():
    factors = {"P77": {"patches": "P77"}, "bounded": {"request": {BUDGET: 8}}}
    experiment = load(design="factorial", factors=factors)
    assert sent(experiment, "P77 + bounded") == {BUDGET: 8} and sent(experiment, "P77") == {}


def test_an_arm_that_samples_gets_the_seeds_and_its_own_length():
    (workload,) = load(**in_an_arm(temperature=0.6, max_tokens=16)).timed_workloads_of("mine")
    assert workload.sampling(2, 3) == {"temperature": 0.6, "top_p": 1, "top_k": 0, "seed": 2003}
    assert (workload.name, workload.max_tokens, workload.is_checkable) == ("prose", 16, False)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (in_an_arm(thinking_budget=8), f"arms.mine.request: .* nearest match is '{BUDGET}'"),
        (in_a_workload(min_pp=0.1), "workloads.1.request: .* nearest match is 'min_p'"),
        (in_an_arm(enable_thinking=False), "'chat_template_kwargs.enable_thinking'"),
        (in_an_arm(stream=False), "stream cannot be set: the runner needs"),
        (in_an_arm(**{BUDGET: "many"}), f"{BUDGET} is a whole number"),
        (in_an_arm(**{BUDGET: True}), f"{BUDGET} is a whole number"),
        (in_an_arm(**{BUDGET: -1}), "0 or more, not -1. For no limit, write null"),
        (in_a_workload(**{BUDGET: [8, 16]}), f"`sweep: {{request.{BUDGET}: "),
        (in_an_arm(min_p=0.1, MIN_P=0.2), "min_p is given twice"),
        (in_an_arm(min_p=float("nan")), "min_p has a value that JSON cannot hold"),
        ({"arms": {"mine": {"request": [BUDGET]}}}, "arms.mine.request: .* dictionary"),
        (in_a_workload(max_tokens=8), "write `output_tokens` beside `kind`"),
        (in_a_workload("perplexity", min_p=0.1), "generates nothing, so it takes no request"),
        (
            {
                "workloads": [
                    {"kind": "length", "prompt_tokens": 9, "request": {"chat_template_kwargs": {}}}
                ]
            },
            "`length` uses no chat template",
        ),
        (in_an_arm(**{BUDGET: 8}) | {"engine": {}}, "arm 'mine': .* needs engine.reasoning_parser"),
        (in_a_workload("arithmetic", **{BUDGET: 256}), "no room for an answer in 256 tokens"),
        (in_an_arm(max_tokens=600) | {"engine": {"max_model_len": 512}}, "needs 601 tokens"),
        ({"sweep": {"request.min_pp": [0, 1]}}, "nearest match is 'min_p'"),
        ({"sweep": {"request": [1, 2]}}, "name a field of the request"),
        ({"sweep": {BUDGET: [1, 2]}}, f"write request.{BUDGET}"),
        ({"sweep": {"request.stop": ["a\n", "b"]}}, "Give each level a name under `arms`"),
        (in_an_arm(min_p=0) | {"sweep": {"request.min_p": [0, 1]}}, "and `sweep` sets"),
        (
            {"design": "factorial", "factors": {n: {"request": {"user": n}} for n in "ab"}},
            "both set request.user",
        ),
        (
            {"arms": {"mine": {"url": "http://127.0.0.1:9"}}, "sweep": {"seed": [1, 2]}},
            "only `request` can be swept",
        ),
    ],
)
def test_a_request_that_cannot_work_names_its_cause(keys, cause):
    with pytest.raises(InputError, match=cause):
        load(**keys)


def test_a_date_in_a_yaml_file_is_no_value_of_a_request():
    with pytest.raises(InputError, match="user has a value that JSON cannot hold"):
        AblationExperiment.from_keys(in_an_arm(user=datetime.date(2000, 1, 2)))


def test_a_cliff_takes_none():
    with pytest.raises(InputError, match="`request` is for ablations"):
        registry.load_experiment({"study": "cliff", "sweep": {"request.min_p": [0, 1]}})


@pytest.mark.parametrize(
    "keys",
    [
        in_an_arm(vllm_xargs={"api_key": "hunter22"}),
        in_a_workload(kv_transfer_params={"peers": ["redis://me:hunter22@host"]}),
        {"sweep": {"request.vllm_xargs.password": ["hunter22", "other"]}},
    ],
)
def test_a_secret_is_refused_and_not_shown(keys):
    with pytest.raises(InputError, match="would be saved in the run folder") as error:
        load(**keys)
    assert "hunter22" not in str(error.value)


def test_a_run_from_before_the_key_is_the_same_experiment_until_it_is_set():
    assert (
        "request"
        not in folder.read_header(shipped.RECORDED_QUICKSTART)["experiment"]["workloads"][0]
    )
    experiment = registry.load_experiment("quickstart")
    assert executor.reopen(SEARCH, experiment, shipped.RECORDED_QUICKSTART).trials
    keys = experiment.saved_keys()
    keys["workloads"][0]["request"] = {"min_p": 0.1}
    with pytest.raises(InputError, match="another experiment"):
        executor.reopen(SEARCH, registry.load_experiment(keys), shipped.RECORDED_QUICKSTART)


def test_a_run_opens_with_a_field_that_this_vllm_lacks():
    header = {"format": 2, "experiment": in_an_arm(newer=1) | in_a_workload(later=2)}
    assert sent(AblationExperiment.from_header(header), "mine") == {"newer": 1, "later": 2}


def test_steered_answers_are_not_held_to_the_models_own_choice():
    arms = {"stock": {}, "bounded": {"request": {BUDGET: 8}}, "stops": {"request": {"stop": "."}}}
    run = made_up_run({"engine": THINKS, "arms": arms}, speeds={"bounded": 20}, wrong=["bounded"])
    checks = decisions.outputs(run)
    assert checks["output"].tolist() == ["passed", "not checked", "passed"]
    assert checks.loc["bounded", "why"] == f"its requests set {BUDGET}"
    messages = [finding.message for finding in best_arm.choose(run, None).findings]
    assert f"bounded sets {BUDGET} in its requests, and not in its server." in messages


def test_only_an_answer_that_was_to_run_on_is_flagged_as_short(fake_python, tmp_path):
    stops_short = {"python": fake_python, "env": {"FAULT": "short"}}
    arms = {"runs on": stops_short, "stops": stops_short | {"request": {"ignore_eos": False}}}
    keys = {"arms": arms, "rounds": 1, "dummy_weights": True, "device": "cpu"}
    run = executor.execute(SEARCH, AblationExperiment.from_keys(keys), tmp_path / "run")
    assert [trial.result["flags"] for trial in run.trials] == [[timing.STOPPED_SHORT], []]
