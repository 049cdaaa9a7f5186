"""The model, GPUs and purpose that a recommendation is asked for."""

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

# Concurrent requests are counted at this many tokens each.
TYPICAL_TOKENS = 4096


class Purpose(NamedTuple):
    """A way of using a server, and the capacity that it needs."""

    name: str
    # None for the model's full context.
    max_model_len: int | None
    max_num_seqs: int
    shares_prefixes: bool = True
    speculates: bool = True


PURPOSES = (
    Purpose("long-context", max_model_len=None, max_num_seqs=1, shares_prefixes=False),
    Purpose("agent", max_model_len=131_072, max_num_seqs=2),
    Purpose("chat", max_model_len=32_768, max_num_seqs=4),
    Purpose("throughput", max_model_len=8192, max_num_seqs=32, speculates=False),
)


def find_purpose(word: str) -> Purpose:
    """Returns the purpose of that name, in any case and with spaces or underscores."""
    purposes = {purpose.name: purpose for purpose in PURPOSES}
    name = re.sub("[_ ]", "-", snake_case(word))
    if name not in purposes:
        raise unknown("purpose", word, purposes)
    return purposes[name]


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
