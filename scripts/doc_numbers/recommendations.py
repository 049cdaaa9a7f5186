"""The passages about what `recommend` chooses, and from which figures."""

from collections.abc import Iterator
from typing import Any

from genesis_lab.recommend import choice, records
from genesis_lab.recommend.drafter import DRAFTER_NAMES
from scripts import starting_points
from scripts.doc_numbers.passages import Passage, Sentence, Table

RECOMMEND = "docs/recommend.md"


def _starting_point_row(name: str, advice: dict[str, Any]) -> tuple[str, ...]:
    if not advice["fits"]:
        return name, "", "", "Does not fit"
    engine = advice["engine"]
    cache = f"`{engine['kv_cache_dtype']}`"
    if "speculative_config" in engine:
        cache += ", MTP"
    tokens_at_worst = advice["tokens_at_worst"]
    worst_case = f"{tokens_at_worst:,}" if tokens_at_worst else "**Does not fit**"
    return f"`{name}`", cache, f"{engine['max_model_len']:,}", worst_case


def _drafters() -> Table:
    rows = [
        (DRAFTER_NAMES[drafter], f"{step.step_ms:.1f}", f"{records.speedup(drafter):.1f}")
        for drafter, step in records.step_times().items()
    ]
    return Table("| Drafter | A step", rows, RECOMMEND)


def _caches() -> Table:
    rows = [
        (
            f"`{cost.cache}`",
            f"{cost.increase:+.1%} ({cost.low:+.1%} to {cost.high:+.1%})",
            f"`{cost.run}`",
        )
        for cost in records.cache_costs().values()
    ]
    return Table("| Cache | Perplexity", rows, RECOMMEND)


def passages() -> Iterator[Passage]:
    yield _drafters()
    yield _caches()
    gap = records.cache_speed_gap()
    yield Sentence(f"at most {choice.PERPLEXITY_BUDGET:.0%} of perplexity", RECOMMEND)
    yield Sentence(f"synthetic acceptance length of {records.acceptance_length():g}", RECOMMEND)
    yield Sentence(f"At {gap.context:,} tokens, servers", RECOMMEND)
    yield Sentence(f"decoded within {gap.gap:.0%} of each other", RECOMMEND)
    rows = [_starting_point_row(point.name, point.advice) for point in starting_points.points()]
    yield Table("| Experiment | Cache", rows, RECOMMEND)
