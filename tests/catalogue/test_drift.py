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


def release(folder, base=BASE):
    (folder / "vllm" / "things").mkdir(parents=True)
    (folder / "vllm" / "base.py").write_text(textwrap.dedent(base))
    (folder / "vllm" / "things" / "__init__.py").write_text("from .thing import Real as Thing")
    thing = "if True:\n    from ..base import Base\nclass Real(Base[int]): pass"
    (folder / "vllm" / "things" / "thing.py").write_text(thing)
    return folder


def test_code_is_found_through_imports_and_base_classes(tmp_path):
    piece = source.find(NAME, release(tmp_path))
    assert (piece.file, piece.line) == ("vllm/base.py", 3)
    assert piece.text.startswith("@staticmethod\ndef step")
    assert source.find("vllm.things:Thing.other", tmp_path) is None


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"""Adds."""', "# Other words.\n", ""),
        ("n + 1", "n + 2", f"{NAME} has changed"),
        ("def step", "def stride", f"{NAME} is gone"),
    ],
    ids=["words", "code", "name"],
)
def test_only_a_change_of_meaning_is_drift(tmp_path, monkeypatch, old, new, said):
    first, second = release(tmp_path / "1"), release(tmp_path / "2", BASE.replace(old, new))
    ours = dataclasses.replace(find_patch("P77"), depends_on=(NAME,))
    theirs = dataclasses.replace(ours, fingerprint=drift.patch_fingerprint(ours, first))
    assert str(drift.check(theirs, second)) == said
    monkeypatch.setattr(
        drift, "recorded", lambda: {"code": {NAME: drift.source_fingerprint(NAME, first)}}
    )
    assert str(drift.check(ours, second)) == said


def test_the_review_shows_the_change_under_its_patches(tmp_path):
    piece = source.find("vllm.config.utils:hash_config")
    (tmp_path / piece.file).parent.mkdir(parents=True)
    (tmp_path / piece.file).write_text(piece.text + ", 1")
    review = "\n".join(fingerprints.review(tmp_path))
    assert "\n# P41: vllm.config.utils:hash_config\n" in review and "), 1" in review
    assert "Scheduler.schedule is gone" in review


def test_every_built_patch_has_the_installed_vllms_fingerprints():
    assert fingerprints.TARGET.read_text() == fingerprints.record()
    assert all(patch.depends_on for patch in builtin_patches())


def test_the_patch_reference_is_not_stale():
    assert patch_reference.TARGET.read_text() == patch_reference.page(), "run `make figures`"
