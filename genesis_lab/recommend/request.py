"""The model, GPUs and purpose that a recommendation is asked for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.plan import RECOMMENDED
from genesis_lab.errors import InputError
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.fit import Fit, fit_on_gpu
from genesis_lab.workloads.purposes import Purpose

# Concurrent requests are counted at this many tokens each.
TYPICAL_TOKENS = 4096


class Cards(NamedTuple):
    """A number of GPUs of one size."""

    gpus: int
    # Per GPU, as sold.
    gb: float

    def __str__(self) -> str:
        return f"{self.gpus} x {self.gb:g} GB"

    @classmethod
    def parse(cls, text: str) -> "Cards":
        """Parses the value of `--card`, such as `24` or `2x24`."""
        pattern = r"(?:(?P<gpus>\d{1,2}) *[x\u00d7*] *)?(?P<gb>\d{1,3}(?:\.\d+)?) *(?:gi?b?)?"
        match = re.fullmatch(pattern, text.strip().lower())
        if not (match and int(match["gpus"] or 1) and float(match["gb"]) >= 1):
            raise InputError(f"--card is {text[:40]!r}. Give its GB, as in 24, or as in 2x24.")
        return cls(int(match["gpus"] or 1), float(match["gb"]))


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
        """The context length to aim for: the purpose's, within the model's limit."""
        full_context = self.shape.size("max_position_embeddings")
        return min(self.purpose.max_model_len or full_context, full_context)

    def fit(self, engine: dict[str, Any]) -> Fit:
        """Returns the memory model for these vLLM options, with the recommended patches."""
        spec = ServerSpec(self.model, engine, patches=(RECOMMENDED,))
        return fit_on_gpu(spec, self.cards.gb, self.assumed_bits, self.config)
