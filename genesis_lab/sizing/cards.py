"""The GPUs that `--card` knows by name, and what each can run."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pynvml

from genesis_lab.errors import InputError, nearest
from genesis_lab.server.command import GIB
from genesis_lab.server.gpus import Gpu

Capability = tuple[int, int]
AMPERE: Capability = (8, 6)
ADA: Capability = (8, 9)
BLACKWELL: Capability = (12, 0)


class Card(NamedTuple):
    """One GPU. A card of which only the size is known counts as Ampere, which can do least."""

    # As sold.
    gb: float
    capability: Capability = AMPERE
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.gb:g} GB)" if self.name else f"{self.gb:g} GB"

    @property
    def is_before_ampere(self) -> bool:
        return self.capability < (8, 0)

    @property
    def has_e4m3(self) -> bool:
        """Whether it computes in FP8."""
        return self.capability >= ADA

    @property
    def has_fp4(self) -> bool:
        return self.capability >= (10, 0)

    @property
    def runs_gl3(self) -> bool:
        """Whether GL3 takes over attention. It leaves Hopper and SM 10 to stock's kernels."""
        major, _ = self.capability
        return major in (8, 12)


class Cards(NamedTuple):
    """A number of equal GPUs."""

    gpus: int
    card: Card

    def __str__(self) -> str:
        return f"{self.gpus} x {self.card}"


# A size after the name, as in "3080 20GB", selects another build of a card.
KNOWN_CARDS = (
    Card(12, AMPERE, "RTX 3060"),
    Card(10, AMPERE, "RTX 3080"),
    Card(12, AMPERE, "RTX 3080 Ti"),
    Card(24, AMPERE, "RTX 3090"),
    Card(24, AMPERE, "RTX 3090 Ti"),
    Card(16, AMPERE, "RTX A4000"),
    Card(24, AMPERE, "RTX A5000"),
    Card(48, AMPERE, "RTX A6000"),
    Card(16, ADA, "RTX 4060 Ti"),
    Card(16, ADA, "RTX 4080"),
    Card(24, ADA, "RTX 4090"),
    Card(16, BLACKWELL, "RTX 5060 Ti"),
    Card(16, BLACKWELL, "RTX 5070 Ti"),
    Card(16, BLACKWELL, "RTX 5080"),
    Card(32, BLACKWELL, "RTX 5090"),
)
DEFAULT_CARDS = Cards(1, Card(24))

_MAX_TEXT_LENGTH = 60
_TIMES = r" *[x\u00d7*] *"
_GB = r"(?P<gb>\d{1,3}(?:\.\d+)?) *"
_COUNTED = (
    re.compile(rf"(?P<gpus>\d{{1,2}}){_TIMES}(?P<card>.+)"),
    re.compile(rf"(?P<card>.+?){_TIMES}(?P<gpus>\d{{1,2}})"),
)
_SIZE = re.compile(rf"{_GB}(?:gi?b?)?")
_NAME_AND_SIZE = re.compile(rf"(?P<name>.+?)[ (_-]+{_GB}gi?b?\)?")


def _model_number(name: str) -> str:
    """Returns what tells one card from another: "3090ti" for "GeForce RTX 3090 Ti"."""
    return re.sub(r"nvidia|geforce|rtx|[\s_-]", "", name.lower())


def _find_card(name: str) -> Card:
    cards = {_model_number(str(card.name)): card for card in KNOWN_CARDS}
    if card := cards.get(_model_number(name)):
        return card
    match = nearest(_model_number(name), cards)
    hint = f" The nearest match is {cards[match].name!r}." if match else ""
    raise InputError(
        f"unknown card {name!r}.{hint} Give a name, as in 3090, or the GB of any card, as in 24."
    )


def _parse_card(text: str) -> Card:
    if match := _SIZE.fullmatch(text):
        return Card(float(match["gb"]))
    if match := _NAME_AND_SIZE.fullmatch(text):
        return _find_card(match["name"])._replace(gb=float(match["gb"]))
    return _find_card(text)


def parse_cards(text: str) -> Cards:
    """Parses the value of `--card`, such as `24`, `2x24`, `3090` or `2 x RTX 3080 20GB`."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise InputError(f"--card has {len(text):,} characters. Give a name or a size in GB.")
    gpus, card_text = 1, " ".join(text.lower().split())
    for pattern in _COUNTED:
        if match := pattern.fullmatch(card_text):
            gpus, card_text = int(match["gpus"]), match["card"]
            break
    card = _parse_card(card_text)
    if gpus < 1 or card.gb < 1:
        raise InputError(f"--card is {text!r}. It needs at least one card, of at least 1 GB.")
    return Cards(gpus, card)


def _capability(gpu: Gpu) -> Capability:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(gpu.index)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    except pynvml.NVMLError:
        by_name = (
            card.capability
            for card in KNOWN_CARDS
            if _model_number(str(card.name)) == _model_number(gpu.name)
        )
        return next(by_name, AMPERE)
    return major, minor


def local_cards(gpus: Sequence[Gpu]) -> Cards:
    """Returns these GPUs as equal cards: each as small as the smallest and as old as the oldest."""
    if not gpus:
        return DEFAULT_CARDS
    # Attention heads divide among a power of two.
    count = 2 ** (len(gpus).bit_length() - 1)
    # vLLM takes the first ones.
    used = gpus[:count]
    gb = round(min(gpu.total_bytes for gpu in used) / GIB, 1)
    names = dict.fromkeys(re.sub("NVIDIA |GeForce ", "", gpu.name) for gpu in used)
    return Cards(count, Card(gb, min(map(_capability, used)), " or ".join(names)))
