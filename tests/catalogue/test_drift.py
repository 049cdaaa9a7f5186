import dataclasses
import textwrap

import pytest

from genesis_lab.catalogue import drift, source
from genesis_lab.catalogue.registry import builtin_patches, find_patch
from scripts import fingerprints, patch_reference

BASE = '''
class Base:
    @staticmethod
    def step(n):
        """Adds."""
        return f"{n + 1:>{n}}"  # one
'''
NAME = "vllm.things:Thing.step"


def write_release(folder, base=BASE):
    (folder / "vllm" / "things").mkdir(parents=True)
    (folder / "vllm" / "base.py").write_text(textwrap.dedent(base))
    (folder / "vllm" / "things" / "__init__.py").write_text("from .thing import Real as Thing")
    thing = "if True:\n    from ..base import Base\nclass Real(Base[int]): pass"
    (folder / "vllm" / "things" / "thing.py").write_text(thing)
    return folder


def test_code_is_found_through_imports_and_base_classes(tmp_path):
    definition = source.find(NAME, write_release(tmp_path))
    assert (definition.file, definition.line) == ("vllm/base.py", 3)
    assert definition.text.startswith("@staticmethod\ndef step")
    assert source.find("vllm.things:Thing.other", tmp_path) is None


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"""Adds."""', "# Other words.\n", ""),
        ("n + 1", "n + 2", f"{NAME} has changed"),
        ("def step", "def stride", f"{NAME} is gone"),
    ],
    ids=["words", "code", "name"],
)
def test_only_a_change_of_meaning_is_drift(tmp_path, monkeypatch, old, new, expected):
    first = write_release(tmp_path / "1")
    second = write_release(tmp_path / "2", BASE.replace(old, new))
    builtin_patch = dataclasses.replace(find_patch("P77"), depends_on=(NAME,))
    third_party_patch = dataclasses.replace(
        builtin_patch, fingerprint=drift.patch_fingerprint(builtin_patch, first)
    )
    assert str(drift.check(third_party_patch, second)) == expected
    monkeypatch.setattr(
        drift,
        "recorded_fingerprints",
        lambda: {"code": {NAME: drift.source_fingerprint(NAME, first)}},
    )
    assert str(drift.check(builtin_patch, second)) == expected


def test_the_review_shows_the_change_under_its_patches(tmp_path):
    definition = source.find("vllm.config.utils:hash_config")
    (tmp_path / definition.file).parent.mkdir(parents=True)
    (tmp_path / definition.file).write_text(definition.text + ", 1")
    review = "\n".join(fingerprints.review(tmp_path))
    assert "\n# P41: vllm.config.utils:hash_config\n" in review and "), 1" in review
    assert "Scheduler.schedule is gone" in review


def test_every_built_patch_has_the_installed_vllms_fingerprints():
    assert fingerprints.TARGET.read_text() == fingerprints.record()
    assert all(patch.depends_on for patch in builtin_patches())


def test_the_patch_reference_is_not_stale():
    assert patch_reference.TARGET.read_text() == patch_reference.page(), "run `make figures`"
