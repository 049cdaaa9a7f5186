import subprocess
import sys
from dataclasses import replace

import pytest

from genesis_lab.catalogue import registry
from genesis_lab.catalogue.plan import resolve
from genesis_lab.errors import InputError

# What `recommended` has beside P40 and P67, with aliases. The first list needs P40.
P38_AND_ALIASES = ["P26", "P38", "P38B", "P101", "PN31"]
OTHER_RECOMMENDED = ["GL1", "GL2", "P39a", "P103", "PN12", "PN26", "PN29", "PN32", "PN57", "PN59"]
OTHER_RECOMMENDED += [
    "P15",
    "P27",
    "P61c",
    "PN56",
    "GL3",
    "GL4",
    "GL5",
    "GL6",
    "GL8",
    "GL9",
    "GL10",
    "GL11",
    "GL12",
    "GL13",
]


def enabled(**environ):
    plan = resolve(environ)
    return [patch.id for patch in registry.all_patches().values() if plan.enables(patch)]


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, []),
        ({"GENESIS_PATCHES": " p77, P40,\r\n"}, ["P40", "P77"]),
        ({"GENESIS_PATCHES": '"adaptive-ngram-depth"'}, ["P77"]),
        ({"GENESIS_ENABLE_P77": "Yes"}, ["P77"]),
        ({"GENESIS_ENABLE_P77": "0"}, []),
        ({"GENESIS_ENABLE_P65_TURBOQUANT_SPEC_CG_DOWNGRADE": "1"}, ["P65"]),
        ({"GENESIS_ENABLE_P67_TQ_MULTI_QUERY_KERNEL": "1"}, ["P67", "P67b"]),
        ({"GENESIS_ENABLE_P67B": "1"}, ["P67", "P67b"]),
        (
            {"GENESIS_PATCHES": "recommended"},
            ["P40", "P67", "P67b", *P38_AND_ALIASES, *OTHER_RECOMMENDED],
        ),
        (
            {"GENESIS_PATCHES": "Recommended,P65"},
            ["P40", "P65", *P38_AND_ALIASES, *OTHER_RECOMMENDED],
        ),
        (
            {"GENESIS_PATCHES": "recommended", "GENESIS_ENABLE_P40": "off"},
            ["P67", "P67b", *OTHER_RECOMMENDED],
        ),
    ],
)
def test_variables_enable_these_patches(environ, expected):
    assert sorted(enabled(**environ)) == sorted(expected)


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        ({"GENESIS_PATCHES": "P777"}, "nearest match is 'P77'"),
        ({"GENESIS_PATCHES": "recomended"}, "nearest match is 'recommended'"),
        ({"GENESIS_PATCHES": "P65,P67b"}, "P67 .* conflicts with P65"),
        ({"GENESIS_PATCHES": "P67,P65"}, "P65 .* conflicts with P67"),
        ({"GENESIS_PATCHES": "P40", "GENESIS_ENABLE_P40": "0"}, "both on .* and off"),
        ({"GENESIS_ENABLE_P40": "maybe"}, "neither on"),
        ({"GENESIS_PATCHES": "P77", "GENESIS_P77_EMA_ALPHA": "nan"}, "EMA_ALPHA='nan': expected"),
        ({"GENESIS_PATCHES": "P77", "GENESIS_P77_STEPS": "1,x"}, "whole number"),
    ],
)
def test_bad_flags_name_the_cause(environ, cause):
    with pytest.raises(InputError, match=cause):
        resolve(environ)


def test_a_requirement_is_installed_first(monkeypatch):
    patches = registry.all_patches()
    monkeypatch.setitem(patches, "P77", replace(patches["P77"], requires=("P67",)))
    plan = resolve({"GENESIS_PATCHES": "P77"})
    assert list(plan.settings) == ["P67", "P77"]
    assert plan.reasons["P67"] == "required by P77"
    with pytest.raises(InputError, match=r"required by P77\) conflicts with P65"):
        resolve({"GENESIS_PATCHES": "P65,P77"})


def test_a_misspelt_flag_is_named():
    (warning,) = resolve({"GENESIS_ENABEL_P77": "1", "GENESIS_LAB_RECEIPTS": "x"}).warnings
    assert "GENESIS_ENABEL_P77" in warning and "GENESIS_ENABLE_P77." in warning


def test_the_digest_follows_patches_and_tunables_but_not_spelling():
    digest = resolve({"GENESIS_PATCHES": "P40,P77"}).digest
    assert digest == resolve({"GENESIS_PATCHES": "p77", "GENESIS_ENABLE_P40": "1"}).digest
    assert digest != resolve({"GENESIS_PATCHES": "P77"}).digest
    assert digest != resolve({"GENESIS_PATCHES": "P40,P77", "GENESIS_P77_STEPS": "0,2"}).digest


def test_listing_imports_neither_torch_nor_vllm():
    script = (
        "import sys; from genesis_lab.cli import explain, main, patches;"
        "patches.show_patches({}, True); explain.explanation('P67');"
        "assert not {'torch', 'vllm', 'pandas'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
