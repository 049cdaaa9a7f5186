"""Every GENESIS_* variable has an answer."""

import collections
import importlib.metadata

import pytest

from genesis_lab.catalogue import registry
from genesis_lab.catalogue.plan import resolve
from genesis_lab.catalogue.registry import all_patches
from genesis_lab.errors import InputError

RETIRED = [patch for patch in all_patches().values() if patch.retired]


def test_the_catalogue_has_every_id_and_each_retired_one_has_evidence():
    statuses = collections.Counter(patch.status for patch in all_patches().values())
    assert statuses.total() == 142 and set(statuses) == {"live", "upstream", "gone", "rejected"}
    assert all(all(patch.evidence) and patch.status != "live" for patch in RETIRED)


def test_every_retired_flag_is_accepted_and_explained():
    plan = resolve({patch.flag: "1" for patch in RETIRED} | {"GENESIS_STRICT": "1"})
    assert not plan.settings and not plan.warnings
    message = " ".join(plan.notes)
    assert all(f"{patch.id} is retired" in message for patch in RETIRED)


@pytest.mark.parametrize(
    ("patch", "advice"),
    [("P84", "--prefix-match-unit"), ("PN22", "--speculative-config"), ("PN95", "--kv-offloading")],
)
def test_a_flag_that_vllm_has_a_setting_for_says_what_to_pass(patch, advice):
    assert advice in resolve({"GENESIS_PATCHES": patch}).notes[0]


def test_p38b_means_p38():
    assert "P38" in resolve({"GENESIS_ENABLE_P38B": "Yes"}).settings


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("GENESIS_ENABLE_P41_RESPONSE_CASHE", "match is GENESIS_ENABLE_P41_RESPONSE_CACHE"),
        ("GENESIS_P82_TRESHOLD_SINGLE", "match is GENESIS_P82_THRESHOLD_SINGLE"),
        ("GENESIS_ENABLE_P4O", "match is GENESIS_ENABLE_P40"),
        ("GENESIS_ENABLE_PN204_DUAL_STREAM", "not covered"),
    ],
)
def test_a_stray_variable_is_a_warning_and_under_strict_an_error(name, message):
    (warning,) = resolve({name: "1"}).warnings
    assert warning.startswith(name) and message in warning
    with pytest.raises(InputError, match=message):
        resolve({name: "1", "GENESIS_STRICT": "true"})


def test_disable_wins_over_everything_that_enables():
    enabling = {"GENESIS_PATCHES": "recommended,P77", "GENESIS_ENABLE_P77": "1"}
    plan = resolve(enabling | {"GENESIS_DISABLE_P77": "ON", "GENESIS_DISABLE_P15": "1"})
    assert "P61c" in plan.settings and not {"P77", "P15"} & set(plan.settings)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("GENESIS_BUFFER_MODE", "per_layer", "is not needed"),
        ("GENESIS_P67_NUM_KV_SPLITS", "32", "no effect while P67 is off"),
        ("GENESIS_PN26_SPARSE_V_BLOCK_KV", "32", "no effect while PN26b is off"),
    ],
)
def test_a_setting_that_changes_nothing_says_why(name, value, message):
    plan = resolve({name: value, "GENESIS_STRICT": "1"})
    assert message in plan.notes[0]


def test_a_secret_tunable_is_in_no_receipt_or_message():
    enabling = {"GENESIS_PATCHES": "P41"}
    plan = resolve(enabling | {"GENESIS_P41_REDIS_URL": "redis://:hunter2@127.0.0.1"})
    assert "hunter2" not in repr(plan.shown_settings) and plan.digest == resolve(enabling).digest
    with pytest.raises(InputError) as error:
        resolve(enabling | {"GENESIS_P41_REDIS_URL": "http://:hunter2@127.0.0.1"})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("genesis_lab.patches.layers.guards:PATCHES", "'p31' is taken"),
        ("os:sep", "expected a tuple of Patch"),
        ("no_such_module:PATCHES", "No module named"),
    ],
)
def test_another_packages_mistake_names_that_package(monkeypatch, target, cause):
    entry = importlib.metadata.EntryPoint("theirs", target, registry.ENTRY_POINT_GROUP)
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [entry])
    with pytest.raises(InputError, match=f"theirs.*{cause}"):
        all_patches.__wrapped__()
