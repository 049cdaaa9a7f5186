"""Finding declarations, and finding a patch by what a user typed."""

import sys

import pytest

from genesis_lab.catalogue import registry
from genesis_lab.catalogue.plan import resolve
from genesis_lab.errors import InputError, nearest, unknown

PATCH_MODULE = """
from genesis_lab.extend import Patch
PATCHES = (Patch({fields}, purpose="A test.", install=lambda settings: None),)
"""
GRID_MODULE = "class KERNEL:\n    name = {name!r}"
NOT_TO_BE_IMPORTED = "raise AssertionError('this module declares nothing')"


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a module of a package that stands in for `genesis_lab.patches`."""
    package = "stand_in_patches"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "BUILTIN_PACKAGE", package)

    def write(relative_path, text):
        path = tmp_path / package / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        for folder in path.relative_to(tmp_path).parents[:-1]:
            (tmp_path / folder / "__init__.py").touch()

    yield write
    for name in [name for name in sys.modules if name.startswith(package)]:
        del sys.modules[name]


def test_patches_and_grids_are_found_at_any_depth(write_module):
    write_module("top.py", PATCH_MODULE.format(fields="'T10'"))
    write_module("subject/middle.py", PATCH_MODULE.format(fields="'T2'"))
    write_module("subject/middle_grid.py", GRID_MODULE.format(name="middle"))
    write_module("subject/family/deep.py", PATCH_MODULE.format(fields="'T1'"))
    write_module("subject/family/deep_grid.py", GRID_MODULE.format(name="deep"))
    for path in ("subject/_helper.py", "subject/_private/part.py", "subject/middle_demo.py"):
        write_module(path, NOT_TO_BE_IMPORTED)
    assert [patch.id for patch in registry.builtin_patches.__wrapped__()] == ["T1", "T2", "T10"]
    assert set(registry.all_kernels.__wrapped__()) == {"middle", "deep"}


def test_a_lossy_patch_of_ours_cannot_be_recommended(write_module):
    write_module("lossy.py", PATCH_MODULE.format(fields="'T1', recommended=True, exact=False"))
    with pytest.raises(InputError, match="T1 is lossy, so it cannot be in `recommended`"):
        registry.builtin_patches.__wrapped__()


@pytest.mark.parametrize(
    ("typed", "match"),
    [
        ("recomended", "recommended"),
        ("fats", "fast"),
        ("confirm_call_before_commit", "confirm-call-before-commit"),
        ("tq_grouped_decod", "tq-grouped-decode"),
        ("P4O", "P40"),
        ("GENESIS_ENABLE_P40", "P40"),
        ("P67_TQ_MULTI_QUERY_KERNEL", "P67"),
        ("everything", None),
        ("stock", None),
        ("GENESIS_ENABLE_FOO", None),
    ],
)
def test_an_unknown_patch_gets_its_real_nearest_match_or_none(typed, match):
    suggestion = f" The nearest match is {match!r}." if match else ""
    for look_up in (registry.find_patch, lambda word: resolve({"GENESIS_PATCHES": word})):
        with pytest.raises(InputError) as error:
            look_up(typed)
        assert str(error.value) == f"unknown patch {typed!r}.{suggestion}"


def test_a_preset_in_the_place_of_a_patch_lists_its_patches():
    with pytest.raises(InputError, match=r"is a preset, not a patch.* P40, "):
        registry.find_patch("Recommended")


@pytest.mark.parametrize("variable", ["GENESIS_FOO", "GENESIS_ENABLE_ALL", "GENESIS_LOG_LEVEL"])
def test_a_variable_like_no_other_gets_no_suggestion(variable):
    assert resolve({variable: "1"}).warnings == (f"{variable} does nothing in this release.",)


def test_a_part_of_a_name_is_matched_only_if_one_name_has_it():
    formats = ["turboquant_k8v4", "turboquant_3bit_nc"]
    assert "nearest match is 'turboquant_k8v4'" in str(unknown("format", "k8v5", formats))
    assert "nearest match" not in str(unknown("format", "int8", formats))
    assert "nearest match" not in str(unknown("cache", "fp8", ["my_fp8_e4m3", "my_fp8_e5m2"]))
    assert nearest("maxmodellen", ["max_model_len", "max_num_seqs"]) == "max_model_len"
