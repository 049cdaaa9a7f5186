"""nbval runs the notebook itself, and so a demo."""

import nbformat
import pytest

from genesis_lab import notebook, shipped
from genesis_lab.catalogue.registry import all_patches, find_patch
from genesis_lab.errors import InputError
from genesis_lab.notebook import _before_after


def test_the_menu_shows_every_id_and_the_page_follows_it():
    chosen = notebook.explore("p15")
    picker = chosen.picker()
    assert picker.menu.value == "P15" and "def coerce_to_schema_type" in picker.pages["Code"].value
    for patch in all_patches().values():
        picker.menu.value = patch.id
        assert f"{patch.id} {patch.name}" in picker.pages["Purpose"].value
        assert picker.pages["Code"].value.count("<details>") == len(patch.depends_on)
    picker.menu.value = "P27"
    assert "&lt;think&gt;" in picker.pages["Purpose"].value
    picker.menu.value = "P67"
    assert "P67 " in repr(chosen.purpose()) and "H100" in picker.pages["Recorded effects"].value


@pytest.mark.parametrize(("patch", "said"), [("P84", "is retired"), ("P81", "--patches P81")])
def test_the_button_says_why_there_is_nothing_to_run(patch, said):
    picker = notebook.explore(patch).picker()
    picker.button.click()
    assert said in picker.pages["Before and after"].value


def test_a_patch_without_a_demo_gets_a_server_on_which_it_applies():
    facts = _before_after.server_for(find_patch("P67")).features
    assert facts.turboquant and facts.speculative_method == "ngram"
    assert not _before_after.server_for(find_patch("P77")).features.turboquant


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["P777"], "nearest match"),
        (["P82", "0.5"], "is a mapping"),
        (["P82", {"GENESIS_P82_THRESHOLD_SINGLE": 2}], "from 0 to 1"),
        (["P82", {"GENESIS_P82_THRESHOLD": 1}], "nearest match"),
    ],
    ids=range(4),
)
def test_bad_parameters_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        notebook.explore(*arguments)


def test_the_stored_notebook_holds_none_of_vllms_source():
    stored = nbformat.read(shipped.NOTEBOOKS / "explore_patch.ipynb", 4)
    assert "widgets" not in stored.metadata and "<details>" not in str(stored)
    assert "The client got" in str(stored)
