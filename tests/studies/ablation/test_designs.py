import numpy as np
import pytest

from genesis_lab.errors import InputError
from genesis_lab.studies.ablation import designs, preview
from genesis_lab.studies.ablation.experiment import AblationExperiment
from tests.cli.test_commands import cli

TINY = {"model": "synthetic:tiny-dense", "device": "cpu"}
FACTORS = {
    "P77": {"patches": "P77"},
    "no drafts": {"engine": {"speculative_config": None}},
    "probing": {"env": {"GENESIS_P77_PROBE_INTERVAL": 9}},
    "nightly": {"python": "/nightly/python"},
}


@pytest.mark.parametrize("count", [1, 4, 8, 11, 16, 20, 23, 32])
def test_a_screen_keeps_each_factor_apart_from_the_others_their_pairs_and_drift(count):
    names = [f"F{i}" for i in range(count)]
    mixes = designs.mixes("screening", names)
    on = {arm: np.array([2 * (name in mix) - 1 for name in names]) for arm, mix in mixes.items()}
    table = np.array(list(on.values()))
    assert (table.T @ table == len(table) * np.eye(count)).all()
    assert not np.einsum("bi,bj,bk->ijk", table, table, table).any()
    rounds = designs.schedule("screening", list(mixes), 1)
    assert not any(sum(on[arm] for arm in arms).any() for arms in rounds)
    assert sorted(arm for arms in rounds for arm in arms) == sorted(mixes)


@pytest.mark.parametrize(
    ("design", "arms", "baseline", "rounds"),
    [
        ("Add one", 5, "stock", 3),
        ("leave_one_out", 6, "all", 3),
        ("factorial", 16, "stock", 3),
        ("screening", 16, "stock", 1),
    ],
)
def test_each_design(design, arms, baseline, rounds):
    experiment = AblationExperiment.from_keys({"design": design, "factors": FACTORS})
    assert (len(experiment.servers), experiment.baseline_arm) == (arms, baseline)
    assert experiment.rounds == rounds
    assert (
        AblationExperiment.from_keys(experiment.model_dump(mode="json")).servers
        == experiment.servers
    )


def test_a_factor_is_a_patch_a_setting_a_variable_or_an_install():
    engine = {"speculative_config": {"method": "ngram"}, "seed": 1}
    keys = {"design": "leave-one-out", "factors": FACTORS, "always": "PN26", "engine": engine}
    servers = AblationExperiment.from_keys(keys).servers
    assert (servers["all"].engine, servers["all"].python) == ({"seed": 1}, "/nightly/python")
    assert servers["all"].plan.settings["P77"]["GENESIS_P77_PROBE_INTERVAL"] == 9
    assert servers["without no drafts"].engine == engine
    assert servers["stock"].patches == ("PN26",)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"factors": "P40"}, "need a `design`"),
        ({"design": "factorial"}, "takes 1 to 6 factors"),
        ({"design": "screen", "factors": "P40"}, "nearest match is 'screening'"),
        ({"design": "factorial", "factors": "P65,P67"}, "conflicts with"),
        ({"design": "factorial", "factors": "P38,P40"}, "P38 switches P40 on too"),
        ({"design": "add-one", "factors": "P40", "patches": "P77"}, "makes its own arms"),
        ({"design": "screening", "factors": "P40", "stop_early": True}, "repeated rounds"),
        ({"arms": {"a": {"url": "http://me:hunter2@127.0.0.1"}}}, "export VLLM_API_KEY"),
        ({"arms": {"a": {"url": "http://127.0.0.1", "patches": "P40"}}}, "as it is"),
        ({"container": {"compose": "c.yml"}}, "and its `service`"),
        ({"workloads": [{"kind": "prose", "streams": 4}]}, "as many requests"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
def test_bad_keys_are_named(keys, cause):
    with pytest.raises(InputError, match=cause):
        AblationExperiment.from_keys(keys)


def test_the_communitys_protocol():
    prose, code = AblationExperiment.from_keys({"workloads": "Community"}).workloads
    assert (prose.output_tokens, code.output_tokens, code.warm_ups, code.requests) == (
        1000,
        800,
        3,
        5,
    )
    assert code.sampling(1, 2) == {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "seed": 1002}


def test_a_dry_run_shows_cost_power_and_idle_patches_and_writes_nothing(tmp_path):
    (tmp_path / "e.yaml").write_text(repr(TINY | {"design": "add-one", "factors": "P40,PN12"}))
    done = cli("run", tmp_path / "e.yaml", "--out", tmp_path / "run", "--dry-run")
    assert (
        done.stdout.startswith("Model: synthetic:tiny-dense, on the CPU.\nBoots: 10. Time: roughly")
        and "four times in five" in done.stdout
    )
    assert "P40 cannot engage" in done.stdout and "PN12" not in done.stdout
    assert not (tmp_path / "run").exists()


def test_one_round_can_find_nothing():
    assert (
        preview.min_detectable_effect(AblationExperiment.from_keys({"patches": "P40", "rounds": 1}))
        is None
    )


def test_the_preview_does_not_warn_of_what_a_preset_or_its_requirements_bring():
    keys = {"model": "synthetic:tiny-dense", "patches": "recommended,recommended+P65"}
    (warning,) = preview.cannot_engage(AblationExperiment.from_keys(keys))
    assert warning.startswith("P65 cannot engage in recommended+P65")
