"""A worker's checks reach its receipt and its log, and never stop a boot."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from genesis_lab.catalogue.registry import find_patch
from genesis_lab.overlay import applicability


def failing_check(loaded):
    raise KeyError("/home/someone/model")


PATCHES = [
    replace(find_patch("P77"), id="UNCHECKED"),
    replace(find_patch("P77"), id="BROKEN", why_inapplicable=failing_check),
    replace(find_patch("P77"), id="CONV", why_inapplicable=lambda loaded: "it has no convolution"),
    replace(
        find_patch("P77"),
        id="LINEAR",
        why_inapplicable=lambda loaded: (
            None if loaded.layers("torch.nn.modules.linear:Linear") else "it has no linear layer"
        ),
    ),
]


@pytest.fixture
def logged(monkeypatch):
    lines = []

    def log(message, *arguments):
        lines.append(message % arguments)

    monkeypatch.setattr(applicability, "logger", SimpleNamespace(info=log, warning=log))
    monkeypatch.setattr(applicability, "_receipt_fields", {})
    return lines


def make_worker(**changes):
    parallel_config = SimpleNamespace(pipeline_parallel_size=1)
    members = {
        "load_model": lambda: "loaded",
        "get_model": torch.nn.Identity,
        "get_draft_model": lambda: torch.nn.Linear(1, 1),
        "vllm_config": SimpleNamespace(parallel_config=parallel_config),
        "is_driver_worker": True,
    }
    worker = SimpleNamespace(**members | changes)
    applicability.hook_load_model(SimpleNamespace(patches=PATCHES, settings={}), worker)
    return worker


def test_the_drafter_counts_and_a_broken_check_leaves_the_others(logged):
    assert make_worker().load_model() == "loaded"
    assert applicability.receipt_fields()["checks"] == {
        "BROKEN": {"applies": None, "reason": "its check raised KeyError"},
        "CONV": {"applies": False, "reason": "it has no convolution"},
        "LINEAR": {"applies": True, "reason": ""},
    }
    assert "could not check whether BROKEN applies" in logged[0]
    assert logged[1:] == [
        "genesis-lab: CONV does not apply to the loaded model: it has no convolution.",
        "genesis-lab: LINEAR applies to the loaded model.",
    ]


def test_a_worker_of_another_kind_still_boots(logged):
    assert make_worker(get_draft_model=None).load_model() == "loaded"
    assert applicability.receipt_fields() == {} and "could not check" in logged[0]
