"""What the needs, the model and the user's wishes make of the space, and what `fit` prunes."""

import json
from pathlib import Path

import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import synthetic
from genesis_lab.studies import registry
from genesis_lab.studies.optimize import search
from genesis_lab.studies.optimize.memory import MemoryGate
from genesis_lab.studies.optimize.run import OptimizeRun
from tests.studies.optimize.made_up_rig import MTP, TINY, MadeUpRig, optimize

SHAPE = {"study": "optimize", "dummy_weights": True, "device": "cuda", "card_gib": 23.3}
QWEN = SHAPE | {"model": synthetic.SHAPE_27B}


def planned(keys=TINY, **more):
    experiment = registry.load_experiment(keys | more)
    journal = search.new_journal(experiment, experiment.device)
    return OptimizeRun(Path(), experiment, {}, None, "", journal=journal)


def offered(run):
    return {
        choice.name: [choice.levels[index].label for index in choice.offered]
        for choice in run.journal.space.choices
    }


def config_of(run, **labels):
    """Returns the config with these levels, and else the first that is offered."""
    return tuple(
        [level.label for level in choice.levels].index(labels[choice.name])
        if choice.name in labels
        else choice.offered[0]
        for choice in run.journal.space.choices
    )


def server(run, **labels):
    changes = MemoryGate(run, "cuda").changes(config_of(run, **labels))
    return run.experiment.server_with(changes)


def test_by_default_nothing_lossy_is_offered():
    assert offered(planned()) == {
        "patches": ["none", "recommended"],
        "drafter": ["mtp:3", "none", "mtp:2", "mtp:4", "mtp:5"],
        "kv_cache_dtype": ["auto"],
        "mamba_ssm_cache_dtype": ["unset"],
        "max_num_batched_tokens": ["2048", "1024", "4096", "8192"],
        "memory": ["yours", "sized"],
    }


def test_an_allowance_adds_lossy_levels_and_a_more_precise_cache_needs_none():
    little = offered(planned(quality=0.5))
    assert little["patches"][-1] == "fast" and little["mamba_ssm_cache_dtype"][-1] == "float16"
    assert little["kv_cache_dtype"] == ["auto", "int8_per_token_head", "fp8"]
    assert offered(planned(quality=5))["kv_cache_dtype"][-1] == "turboquant_3bit_nc"
    from_fp8 = planned(engine={"kv_cache_dtype": "fp8_e4m3"})
    assert offered(from_fp8)["kv_cache_dtype"] == ["fp8_e4m3", "auto", "int8_per_token_head"]


def test_slow_settings_are_tried_without():
    engine = {"enforce_eager": True, "compilation_config": {"cudagraph_mode": "PIECEWISE"}}
    run = planned(engine=engine)
    labels = {"enforce_eager": "unset", "compilation_config.cudagraph_mode": "unset"}
    assert server(run, **labels).engine == {"compilation_config": {}}


def test_the_users_patches_stay_beside_a_preset_unless_they_conflict():
    run = planned(patches=["P65", "P41", "P38"])
    assert offered(run)["patches"] == ["P65+P41+P38", "recommended+P41"]
    assert planned(patches="recommended").journal.space.simple_configs == ()


def test_pins_and_additions():
    drafter = f"dflash:7:{synthetic.TINY_DFLASH}"
    run = planned(
        pin=["Patches=Recommended", "max-num-batched-tokens=512", "max-num-batched-tokens=yours"],
        add={"drafter": drafter, "GENESIS_GL8_MAX_DRAFTS": [7]},
    )
    levels = offered(run)
    assert levels["patches"] == ["recommended"]
    assert levels["max_num_batched_tokens"] == ["512", "2048"]
    assert levels["env.GENESIS_GL8_MAX_DRAFTS"] == ["unset", "7"]
    assert server(run, drafter=drafter).speculation == {
        "method": "dflash",
        "num_speculative_tokens": 7,
        "model": synthetic.TINY_DFLASH,
    }


def test_another_depth_keeps_the_drafters_other_keys_and_another_method_drops_them():
    ngram = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4}
    run = planned(engine={"speculative_config": ngram})
    assert server(run, drafter="ngram:8").speculation == ngram | {"num_speculative_tokens": 8}
    assert server(run, drafter="mtp:3").speculation == MTP
    assert server(run, drafter="none").engine == {}


def test_what_is_left_unsaid_comes_from_the_users_config():
    engine = {"max_model_len": "40K", "max_num_seqs": 2}
    vision = SHAPE | {"model": synthetic.SHAPE_27B_VISION, "engine": engine}
    assert str(planned(vision).journal.needs) == (
        "40,960 tokens of context, 2 requests at once, and images"
    )
    assert "language_model_only" not in server(planned(vision), memory="sized").engine
    assert server(planned(vision, images=False), memory="trimmed").engine["language_model_only"]
    blind = planned(vision, engine=engine | {"language_model_only": True}, images=True)
    assert "language_model_only" not in server(blind, memory="extended").engine


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, ["prose", "code", "7,680-token prompt, 7,200 shared"]),
        ({"purpose": "Long Context"}, ["prose", "7,680-token prompt"]),
        ({"purpose": "agent", "context": "32K"}, ["agent", "7,680-token prompt, 7,200 shared"]),
        ({"purpose": "throughput", "requests_at_once": 8}, ["prose, 8 streams", "code, 8 streams"]),
    ],
)
def test_a_purposes_requests_fit_the_users_own_config_too(keys, names):
    assert [workload.name for workload in planned(**keys).journal.workloads] == names


def test_the_users_prompts_are_timed_and_not_saved(monkeypatch, tmp_path):
    prompts = tmp_path / "mine.jsonl"
    prompts.write_text(json.dumps({"prompt": "a private matter"}) + "\r\n", "utf-16")
    MadeUpRig().install(monkeypatch)
    run = optimize(tmp_path / "run", prompts=str(prompts)).run
    assert [workload.name for workload in run.journal.workloads] == ["mine.jsonl"]
    assert "private" not in (tmp_path / "run" / "run.json").read_text()


def test_fit_prunes_what_cannot_hold_the_context():
    run = planned(registry.load_experiment("optimize-27b").saved_keys())
    gate = MemoryGate(run, "cuda")
    assert gate.forecast(config_of(run, patches="none")).chance == 0
    assert gate.forecast(config_of(run, patches="recommended", kv_cache_dtype="auto")).chance == 0
    assert gate.forecast(config_of(run, patches="recommended")).chance == 1


def test_fit_foresees_that_long_steps_leave_the_heads_no_room():
    run = planned(registry.load_experiment("optimize-27b").saved_keys())
    long, short = (
        MemoryGate(run, "cuda").forecast(
            config_of(run, patches="recommended", max_num_batched_tokens=step)
        )
        for step in ("4128", "1024")
    )
    assert long.loss > 0 == short.loss


def test_a_log_with_heavier_weights_prunes_what_fit_had_admitted(monkeypatch, tmp_path):
    keys = QWEN | {"engine": {"max_model_len": 16384, "max_num_seqs": 1}, "context": "64K"}

    def patched_boots(name, weights_gib):
        log = f"Model loading took {weights_gib} GiB"
        rig = MadeUpRig(log=lambda spec: "" if spec.patches else log).install(monkeypatch)
        optimize(tmp_path / name, keys, boots=8)
        return [job for job in rig.jobs if job.server.patches]

    assert patched_boots("as counted", 16.8) and not patched_boots("heavier", 21.5)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"context": "lots"}, "context: it is 'lots'"),
        ({"context": "64K"}, "the model's limit is 32,768"),
        ({"images": True}, "no vision tower"),
        ({"purpose": "agents"}, "nearest match is 'agent'"),
        ({"quality": -1}, "quality"),
        ({"hours": 0}, "hours"),
        ({"pin": "fp8"}, "NAME=VALUE"),
        ({"pin": "kv_cache_dtyp=fp8"}, "nearest match is 'kv_cache_dtype'"),
        ({"pin": "kv_cache_dtype=fp8"}, "may cost quality"),
        ({"pin": "drafter=mtp"}, "as in mtp:3"),
        ({"add": "drafter=dflash:7:synthetic:tiny-dflsh"}, "nearest match"),
        ({"pin": "memory=tight"}, "unknown memory setting"),
        ({"add": "max_model_len=9"}, "state the `context`"),
        ({"add": "patches=P777"}, "nearest match is 'P77'"),
        ({"add": "env.HF_TOKEN=hf_abcdefghijklmnop"}, "would be saved"),
        ({"add": "request.temperature=1"}, "no launch file"),
        ({"add": {"seed": list(range(99))}}, "the limit is"),
        ({"pin": "seed=1", "add": "seed=2"}, "in both"),
        ({"arms": {"a": {}}}, "makes its own arms"),
        ({"workloads": "community"}, "not plain greedy"),
        ({"workloads": [{"kind": "length", "prompt_tokens": 9000}]}, "compared within 8,192"),
    ],
)
def test_bad_input(keys, cause):
    with pytest.raises(InputError, match=cause):
        planned(**keys)
