"""What a recommendation is asked for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.plan import RECOMMENDED
from genesis_lab.errors import InputError, unknown
from genesis_lab.schema import snake_case
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.fit import Fit, fit_on_gpu

# The length at which requests that run together are counted.
TYPICAL_TOKENS = 4096


class Purpose(NamedTuple):
    name: str
    # None for all that the model takes.
    tokens: int | None
    streams: int
    shares_prefixes: bool = True
    speculates: bool = True


PURPOSES = (
    Purpose("long-context", None, 1, shares_prefixes=False),
    Purpose("agent", 131_072, 2),
    Purpose("chat", 32_768, 4),
    Purpose("throughput", 8192, 32, speculates=False),
)


def purpose_named(word: str) -> Purpose:
    named = {purpose.name: purpose for purpose in PURPOSES}
    if (name := re.sub("[_ ]", "-", snake_case(word))) not in named:
        raise unknown("purpose", word, named)
    return named[name]


class Cards(NamedTuple):
    gpus: int
    # As sold.
    gb: float

    def __str__(self) -> str:
        return f"{self.gpus} x {self.gb:g} GB"

    @classmethod
    def parsed(cls, text: str) -> "Cards":
        form = r"(?:(\d{1,2}) *[x\u00d7*] *)?(\d{1,3}(?:\.\d+)?) *(?:gi?b?)?"
        match = re.fullmatch(form, text.strip().lower())
        if not (match and int(match[1] or 1) and float(match[2]) >= 1):
            raise InputError(f"--card is {text[:40]!r}. Give its GB, as in 24, or as in 2x24.")
        return cls(int(match[1] or 1), float(match[2]))


@dataclass(frozen=True)
class Request:
    model: str
    config: Mapping[str, Any]
    cards: Cards
    purpose: Purpose
    assumed_bits: float | None = None

    @cached_property
    def shape(self) -> ModelShape:
        return ModelShape(self.config)

    @property
    def tokens(self) -> int:
        full = self.shape.size("max_position_embeddings")
        return min(self.purpose.tokens or full, full)

    def fit(self, engine: dict[str, Any]) -> Fit:
        spec = ServerSpec(self.model, engine, patches=(RECOMMENDED,))
        return fit_on_gpu(spec, self.cards.gb, self.assumed_bits, self.config)
