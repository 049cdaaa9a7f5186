"""A patch needs few fields, and a mistake in one is named."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest

from genesis_lab.catalogue import facts, registry
from genesis_lab.catalogue.declaration import EngineFeatures
from genesis_lab.catalogue.plan import PRESETS, resolve
from genesis_lab.catalogue.registry import find_installable_patch, find_patch
from genesis_lab.catalogue.retired import RetiredPatch
from genesis_lab.errors import InputError
from genesis_lab.extend import Patch, Traffic, Tunable, number, switch

SCHEDULE = "vllm.v1.core.sched.scheduler:Scheduler.schedule"


def install(settings):
    pass


def declare(**fields):
    return Patch(**{"id": "MY1", "purpose": "Throttle.", "install": install} | fields)


@pytest.fixture
def add_patch(monkeypatch):
    def add(**fields):
        patch = declare(**fields)
        monkeypatch.setitem(registry.all_patches(), patch.id, patch)
        return patch

    return add


def test_an_id_a_purpose_and_install_are_enough(add_patch):
    patch = add_patch(id="My_1")
    assert (patch.name, patch.flags) == ("my-1", ("GENESIS_ENABLE_MY_1",))
    assert patch.applies(EngineFeatures()) and facts.describe(patch)["Applies when"] == ["always"]
    assert resolve({"GENESIS_ENABLE_MY_1": "1"}).patches == [patch]
    assert pickle.loads(pickle.dumps(patch)) == replace(patch) == patch


def test_the_released_positional_order_holds():
    released = {
        "id": "MY1",
        "name": "slow-step",
        "flag": "GENESIS_ENABLE_MY1_SLOW",
        "purpose": "Throttle.",
        "applies_when": "there are experts",
        "applies": lambda engine: engine.has_experts,
        "install": install,
        "counts": "steps",
        "depends_on": (SCHEDULE,),
        "credit": "me",
        "status": "live",
        "exact": False,
        "recommended": True,
        "at_boot": False,
        "alias_of": None,
        "requires": ("P40",),
        "conflicts": ("P65",),
        "tunables": (Tunable("GENESIS_MY1_ON", "1", "whether to sleep", switch),),
        "fingerprint": "abc",
        "demo": lambda: "text",
    }
    patch = Patch(*released.values())
    assert patch == Patch(**released)
    assert patch.recommended and patch.presets == ("recommended", "fast")


@pytest.mark.parametrize("field", ["purpose", "install"])
def test_a_missing_field_is_named(field):
    fields = {"id": "MY1", "purpose": "Throttle.", "install": install}
    del fields[field]
    with pytest.raises(InputError, match=f"MY1 needs the field `{field}`"):
        Patch(**fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"depend_on": ()}, "no field 'depend_on'. The nearest match is 'depends_on'"),
        ({"author": "me"}, "no field 'author'. The fields are: id, name, "),
        ({"id": 1}, "`id` must be text"),
        ({"id": "my-patch"}, "`id` must be a letter followed by"),
        ({"flag": "MY_FLAG"}, "`flag` must be a variable such as GENESIS_ENABLE_MY1"),
        ({"purpose": ("One.", "Two.")}, "`purpose` must be text"),
        ({"install": None}, "`install` must be a function"),
        ({"install": lambda: None}, r"called as install\(settings\)"),
        ({"applies": True}, r"called as applies\(engine\)"),
        ({"demo": "text"}, r"called as demo\(\)"),
        ({"exact": "no"}, "`exact` must be True or False"),
        ({"depends_on": "vllm.config.VllmConfig"}, "`depends_on` must be .*module:attribute"),
        ({"depends_on": (Path,)}, "`depends_on` must be"),
        ({"requires": 40}, "`requires` must be a tuple of ids"),
        ({"tunables": ("GENESIS_MY1_MS",)}, "`tunables` must be a tuple of Tunable"),
        ({"preset": "quick"}, "`preset` must be 'recommended' or 'fast'"),
        ({"preset": "fast", "recommended": True}, "`preset` must be left out"),
        ({"preset": "recommended", "exact": False}, "is lossy"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_wrong_field_is_named(fields, message):
    with pytest.raises(InputError, match=message):
        declare(**fields)


def test_a_list_or_a_forgotten_comma_is_a_tuple():
    tunable = Tunable("GENESIS_MY1_MS", "1", "milliseconds", int)
    patch = declare(depends_on=SCHEDULE, requires=["P40"], conflicts="P65", tunables=tunable)
    assert (patch.depends_on, patch.tunables) == ((SCHEDULE,), (tunable,))
    assert (patch.requires, patch.conflicts) == (("P40",), ("P65",))


@pytest.mark.parametrize(
    ("default", "parse"),
    [(100, number(int, 0, 1000)), (0, int), (0.5, float), (False, switch), (True, switch)],
)
def test_a_default_need_not_be_text(default, parse):
    assert Tunable("GENESIS_MY1_X", default, "a setting", parse).read({}) == default


def test_a_wrong_tunable_is_named():
    with pytest.raises(InputError, match="GENESIS_MY1_X: `default` must be text, a number"):
        Tunable("GENESIS_MY1_X", [1], "a setting", int)
    with pytest.raises(InputError, match=r"called as parse\(text\)"):
        Tunable("GENESIS_MY1_X", 1, "a setting", number)
    with pytest.raises(InputError, match="nearest match is 'secret'"):
        Tunable("GENESIS_MY1_X", 1, "a setting", int, secrets=True)
    with pytest.raises(InputError, match=r"'7' \(its default\): expected a whole number"):
        Tunable("GENESIS_MY1_X", 7, "a setting", number(int, 0, 5)).read({})
    with pytest.raises(InputError, match="`parse` raised KeyError"):
        Tunable("GENESIS_MY1_X", "a", "a setting", lambda text: {}[text]).read({})


def test_a_tunable_may_parse_to_any_type(add_patch):
    add_patch(tunables=Tunable("GENESIS_MY1_FOLDER", "logs", "a folder", Path))
    assert resolve({"GENESIS_PATCHES": "MY1"}).digest


def test_a_function_that_raises_is_named_with_its_patch():
    patch = declare(
        applies=lambda engine: "mtp" in engine.speculative_method,
        why_unreached=lambda traffic: traffic.draft,
    )
    with pytest.raises(InputError, match=r"^`applies` of MY2 raised TypeError.*test_declaration"):
        replace(patch, id="MY2").applies(EngineFeatures())
    with pytest.raises(InputError, match=r"unknown fact 'draft'\. The nearest match is 'drafts'"):
        patch.why_unreached(Traffic(longest_prompt_tokens=1, max_num_batched_tokens=1))


def test_a_requirement_may_be_an_alias_or_retired(add_patch):
    add_patch(requires=("P67b", "P84"))
    assert list(resolve({"GENESIS_PATCHES": "MY1"}).settings) == ["P67", "MY1"]


@pytest.mark.parametrize(
    ("required", "message"),
    [("P777", "`requires` of MY1: unknown patch 'P777'"), ("MY1", "MY1 requires MY1")],
)
def test_a_wrong_requirement_is_named(add_patch, required, message):
    add_patch(requires=required)
    with pytest.raises(InputError, match=message):
        resolve({"GENESIS_PATCHES": "MY1"})


def test_fast_is_recommended_and_the_lossy_patches(add_patch):
    assert PRESETS == ("recommended", "fast")
    recommended = resolve({"GENESIS_PATCHES": "recommended"})
    assert all(patch.exact for patch in recommended.patches)
    add_patch(preset="fast", exact=False)
    assert resolve({"GENESIS_PATCHES": "recommended"}).digest == recommended.digest
    fast = resolve({"GENESIS_PATCHES": "Fast,recommended"})
    assert set(fast.settings) == {*recommended.settings, "GL7", "MY1"}
    assert fast.reasons["MY1"] == "fast" and not fast.named


def test_the_manual_lists_every_fact():
    manual = (Path(__file__).parents[2] / "docs" / "writing-a-patch.md").read_text()
    assert all(f"`{fact}`" in manual for fact in dir(EngineFeatures()) if not fact.startswith("_"))


def test_a_retired_id_has_nothing_to_install():
    patch = find_patch("P84")
    assert isinstance(patch, RetiredPatch) and not hasattr(patch, "install")
    with pytest.raises(InputError, match="P84 is retired"):
        find_installable_patch("P84")
