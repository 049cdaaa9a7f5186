from genesis_lab.runs.checks import references
from genesis_lab.studies.ablation import rounds as study
from genesis_lab.studies.ablation.experiment import AblationExperiment
from tests.made_up import TURBOQUANT, made_up_run


def test_rounds_interleave_and_rotate_and_the_reference_comes_last():
    run = made_up_run({"patches": "P40,P77"})
    assert [trial.arm for trial in run.trials] == [
        *("stock", "P40", "P77"),
        *("P40", "P77", "stock"),
        *("P77", "stock", "P40"),
        "reference (auto cache)",
    ]
    left = [study.boots_left(run.experiment, run.trials[:done]) for done in range(11)]
    assert left == list(range(10, -1, -1))


def test_side_by_side_boots_one_round_at_a_time():
    keys = {"patches": "P40", "side_by_side": True, "engine": {"kv_cache_memory_bytes": 1}}
    jobs = study.next_jobs(AblationExperiment.from_keys(keys), [])
    assert [job.label for job in jobs] == ["stock, round 1", "P40, round 1"]


def test_more_rounds_score_only_the_new_trials():
    run = made_up_run({"rounds": 1})
    longer = made_up_run({"rounds": 2})
    (job,) = study.next_jobs(longer.experiment, [*run.trials, longer.trials[1]])
    assert {answer.round for answer in job.task.answers} == {2}


def test_the_reference_keeps_the_cache_type_and_drops_speculation_and_patches():
    experiment = AblationExperiment.from_keys(
        {
            "engine": TURBOQUANT,
            "env": {"GENESIS_ENABLE_P40": 1, "OTHER": "kept"},
            "arms": {"a": {"patches": "P67"}, "b": {"engine": {"kv_cache_dtype": None}}},
        }
    )
    a, b = (references.stock_server_like(experiment, arm) for arm in experiment.servers.values())
    assert (a.features.kv_cache_dtype, b.features.kv_cache_dtype) == ("turboquant_k8v4", "auto")
    assert not a.speculation and not a.plan.settings
    assert a.env == {"OTHER": "kept"}


def test_dummy_weights_boot_no_reference():
    assert {trial.kind for trial in made_up_run({"dummy_weights": True}).trials} == {"timing"}
