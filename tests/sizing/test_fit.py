"""The memory model, against recorded runs on an H100."""

import pytest

from genesis_lab.errors import InputError
from genesis_lab.sizing import calibration, prediction
from genesis_lab.sizing.fit import HEAVY, LIGHT, LIKELY, fit_on_gpu, interval_over_cases
from genesis_lab.studies.cliff import memory_settings
from scripts import recorded
from scripts.doc_numbers.memory_predictions import BLIND_CHECKS

CLIFFS = recorded.cliff("cliff-27b")
MECHANISMS = recorded.cliff("cliff-27b-mechanisms")
BOOTS = recorded.boot_memory()


def boot_log(trial, length, patches=""):
    """Returns a log in our own words, with a recorded boot's memory statistics."""
    return """
        INFO non-default args: {{'max_model_len': {length}, 'max_num_batched_tokens': 4128,
        'max_num_seqs': 1, 'kv_cache_dtype': 'turboquant_3bit_nc',
        'speculative_config': {{'method': 'mtp', 'num_speculative_tokens': 3}}}}
        INFO genesis-lab plan 0123, receipts in /somewhere {patches}
        INFO Model loading took {weights_gib} GiB memory
        INFO Graph capturing finished in 1 secs, took {graphs_gib} GiB
        INFO Free memory on device ({free_gib}/79.18 GiB) on startup.
        INFO Memory after warmup: {free_after_gib} GiB free, {committed_gib} GiB committed to the KV
        cache, {kept_gib} GiB kept for transient activations
    """.format(length=length, patches=patches, **trial.result["figures"])


@pytest.mark.parametrize(
    "result",
    memory_settings.setting_results(CLIFFS.experiment, CLIFFS.trials),
    ids=lambda result: result.setting,
)
def test_the_longest_surviving_prompt_is_within_a_tenth(result):
    fit = fit_on_gpu(CLIFFS.experiment.server_at(result.arm, result.setting, result.max_model_len))
    low, likely, high = interval_over_cases(
        lambda case: fit.longest_prompt(case, result.max_model_len)
    )
    assert likely == pytest.approx(result.longest_prompt, rel=0.1)
    assert low <= result.longest_prompt <= high


@pytest.mark.parametrize("trial", CLIFFS.trials[::2], ids=lambda trial: trial.id)
def test_a_hand_sized_cache_is_exact(trial):
    fit = fit_on_gpu(CLIFFS.experiment.server_at(trial.arm, trial.result["setting"], None))
    length = trial.engine["max_model_len"]
    reported = fit.layout.reported_tokens(fit.blocks(LIKELY, length), length)
    assert reported == trial.result["figures"]["cache_tokens"]


@pytest.mark.parametrize("trial", MECHANISMS.trials, ids=lambda trial: trial.id)
def test_a_cache_that_vllm_sizes_is_within_two_blocks(trial):
    fit = fit_on_gpu(MECHANISMS.experiment.servers[trial.arm])
    assert abs(fit.blocks(LIKELY, 262144) - trial.result["figures"]["blocks"]) <= 2
    assert fit.boots(LIKELY, 262144) == trial.ok


def test_a_log_of_other_settings_narrows_the_interval_around_the_truth():
    logged_trial = MECHANISMS.trials[2]
    predicted_trial = MECHANISMS.trials[1]
    plan = (
        "P40 tq-grouped-decode yes P38 tq-continuation-workspace yes GL1 host-embedding-table yes"
    )
    uncalibrated = fit_on_gpu(MECHANISMS.experiment.servers[predicted_trial.arm], nominal_gb=24)
    fit = calibration.calibrate(uncalibrated, boot_log(logged_trial, 262144, plan))
    fewest, most = fit.blocks(HEAVY, 262144), fit.blocks(LIGHT, 262144)
    assert fewest <= predicted_trial.result["figures"]["blocks"] <= most
    width_before = uncalibrated.blocks(LIGHT, 262144) - uncalibrated.blocks(HEAVY, 262144)
    assert most - fewest <= 4 < width_before


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("a log of nothing", "no `Model loading took`"),
        ("Model loading took 0.5 GiB", "another model"),
        ("Model loading took 17 GiB. Initial free memory 70 GiB", "Say which card"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(log, cause):
    with pytest.raises(InputError, match=cause):
        calibration.calibrate(fit_on_gpu(MECHANISMS.experiment.servers["stock"]), log)


@pytest.mark.parametrize("arm", [arm for arm, (_, boot) in BOOTS.items() if not boot["cause"]])
def test_the_cache_of_each_large_shape_is_within_five_percent(arm):
    fit, boot = BOOTS[arm]
    predicted = prediction.predict(fit)["cache_tokens"]
    assert predicted["likely"] == pytest.approx(boot["cache_tokens"], rel=0.05)
    assert predicted["low"] <= boot["cache_tokens"] <= predicted["high"]


def test_the_blind_checks_have_other_settings_than_any_allowance():
    settings = {arm: (boot["model"], boot["engine"]) for arm, (_, boot) in BOOTS.items()}
    for arm in BLIND_CHECKS.values():
        assert list(settings.values()).count(settings[arm]) == 1


@pytest.mark.parametrize("arm", ["check, DFlash2", "second check, MTP on 20 GB"])
def test_a_drafter_that_does_not_load_is_foreseen_though_its_cache_would_fit(arm):
    fit, boot = BOOTS[arm]
    length = fit.deployment.max_model_len
    assert "out of memory" in boot["cause"] and not fit.boots(LIKELY, length)
    assert fit.blocks(LIKELY, length) > fit.layout.blocks_needed(length)


def test_between_nothing_and_everything_it_cannot_tell_until_a_log_settles_it():
    spec = MECHANISMS.experiment.servers[MECHANISMS.trials[2].arm]
    fit = fit_on_gpu(spec)
    unsure = prediction.predict(fit)
    assert (unsure["longest_prompt"]["low"], unsure["longest_prompt"]["high"]) == (0, 262144)
    assert not unsure["can_tell"] and "cannot tell" in unsure["verdict"]
    assert "--log" in unsure["verdict"]
    plan = "P38 tq-continuation-workspace yes GL1 host-embedding-table yes"
    log = boot_log(MECHANISMS.trials[2], 262144, plan)
    settled = prediction.predict(calibration.calibrate(fit, log))
    assert settled["can_tell"] and settled["verdict"].startswith("It will boot")
