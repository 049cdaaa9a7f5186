"""The recorded speeds and perplexity costs. `make figures` writes them from `data/`."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

PACKAGED = Path(__file__).with_name("records.json")


class CacheCost(NamedTuple):
    """A KV cache's increase in perplexity over a 16-bit one, with its 95% interval."""

    run: str
    gpu: str
    model: str
    cache: str
    increase: float
    low: float
    high: float

    @property
    def proven_increase(self) -> float:
        """The increase, or 0 if its interval does not rule that out."""
        return self.increase if self.low > 0 else 0


class StepTime(NamedTuple):
    """The time of one stream's decode step, on dummy weights."""

    run: str
    gpu: str
    model: str
    # The method of speculation, if there is one.
    drafter: str | None
    context: int
    step_ms: float


class DecodeSpeed(NamedTuple):
    """One stream's speed in a server, on dummy weights and with synthetic acceptance."""

    run: str
    gpu: str
    model: str
    drafter: str | None
    cache: str
    patches: str
    context: int
    tok_s: int


class CacheSpeedGap(NamedTuple):
    """The largest share by which two servers' speeds differed when only their caches did."""

    run: str
    context: int
    gap: float


@functools.cache
def _read() -> dict[str, Any]:
    return dict(json.loads(PACKAGED.read_text(encoding="utf-8")))


def acceptance_length() -> float:
    """Returns the tokens per step that the recorded servers were set to accept."""
    return float(_read()["acceptance_length"])


def cache_costs() -> dict[str, CacheCost]:
    """Returns the cost of each lossy KV cache, by its dtype."""
    return {entry["cache"]: CacheCost(**entry) for entry in _read()["cache_costs"]}


def cache_speed_gap() -> CacheSpeedGap:
    return CacheSpeedGap(**_read()["cache_speed_gap"])


def step_times() -> dict[str | None, StepTime]:
    """Returns a step's time by its method of speculation, which is None without a drafter."""
    return {entry["drafter"]: StepTime(**entry) for entry in _read()["step_times"]}


def decode_speeds() -> list[DecodeSpeed]:
    return [DecodeSpeed(**entry) for entry in _read()["decode_speeds"]]


def step_ratio(drafter: str | None, baseline: str | None = None) -> float:
    """Returns how many times as long a step takes with this drafter as with the baseline."""
    steps = step_times()
    return steps[drafter].step_ms / steps[baseline].step_ms


def speedup(drafter: str | None) -> float:
    """Returns decode speed over that without a drafter, at the recorded acceptance length."""
    return acceptance_length() / step_ratio(drafter) if drafter else 1
