import json

import pynvml
import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import synthetic
from genesis_lab.server.command import GIB
from genesis_lab.server.gpus import Gpu
from genesis_lab.sizing.cards import ADA, AMPERE, BLACKWELL, Card, Cards, local_cards, parse_cards
from tests.cli.test_commands import cli

RTX_3090 = Card(24, AMPERE, "RTX 3090")


@pytest.mark.parametrize(
    ("text", "gpus", "card"),
    [
        ("24", 1, Card(24)),
        ("23.5 GiB", 1, Card(23.5)),
        ("2 \u00d7 20 GB", 2, Card(20)),
        ("3090", 1, RTX_3090),
        (" rtx3090 ", 1, RTX_3090),
        ("NVIDIA GeForce RTX 3090", 1, RTX_3090),
        ("2X3090", 2, RTX_3090),
        ("RTX 3090 x4", 4, RTX_3090),
        ("2 x RTX 3090 Ti", 2, Card(24, AMPERE, "RTX 3090 Ti")),
        ("2x3080 20GB", 2, Card(20, AMPERE, "RTX 3080")),
        ("3080-20g", 1, Card(20, AMPERE, "RTX 3080")),
        ("RTX 4090 (48 GB)", 1, Card(48, ADA, "RTX 4090")),
        ("a5000", 1, Card(24, AMPERE, "RTX A5000")),
        ("5090", 1, Card(32, BLACKWELL, "RTX 5090")),
    ],
)
def test_the_usual_spellings(text, gpus, card):
    assert parse_cards(text) == Cards(gpus, card)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2x3090 Tu", "unknown card '3090 tu'. The nearest match is 'RTX 3090 Ti'"),
        ("A500", "nearest match is 'RTX A5000'"),
        ("2080", "unknown card '2080'"),
        ("Radeon", r"unknown card 'radeon'\. Give a name"),
        ("", "unknown card ''"),
        ("nan", "unknown card"),
        ("0x24", "at least one card"),
        ("3090 0GB", "at least 1 GB"),
        ("9" * 1000, "1,000 characters"),
    ],
)
def test_a_bad_card_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_cards(text)


def test_local_gpus_count_as_the_smallest_and_oldest_that_a_server_uses(monkeypatch):
    capabilities = [BLACKWELL, ADA, (7, 5)]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", int)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCudaComputeCapability", capabilities.__getitem__)
    gpus = [
        Gpu(0, "NVIDIA GeForce RTX 5090", 32 * GIB, "1"),
        Gpu(1, "NVIDIA L4", 23 * GIB, "1"),
        Gpu(2, "Tesla T4", 15 * GIB, "1"),
    ]
    assert local_cards(gpus) == Cards(2, Card(23, ADA, "RTX 5090 or L4"))
    assert local_cards([]) == Cards(1, Card(24))


def test_the_name_gives_the_capability_if_the_driver_does_not(monkeypatch):
    def refuse(index):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", refuse)
    cards = local_cards([Gpu(0, "NVIDIA GeForce RTX 4090", 24 * GIB, "1")])
    assert cards.card == Card(24, ADA, "RTX 4090")


def test_fit_takes_one_card_by_name():
    prediction = json.loads(cli("fit", synthetic.SHAPE_27B, "--card", "RTX 5090", "--json").stdout)
    assert 31 < prediction["card_gib"] < 32
    refused = cli("fit", synthetic.SHAPE_27B, "--card", "2x3090")
    assert refused.returncode == 2 and "-tp 2" in " ".join(refused.stderr.split())
