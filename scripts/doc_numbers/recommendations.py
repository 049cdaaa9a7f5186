"""The passages about what `recommend` chooses, and from which figures."""

from collections.abc import Iterator
from typing import Any

from scripts import starting_points
from scripts.doc_numbers.passages import Passage, Table

RECOMMEND = "docs/recommend.md"


def _starting_point_row(name: str, advice: dict[str, Any]) -> tuple[str, ...]:
    if not advice["fits"]:
        return name, "", "", "Does not fit", advice["basis"]
    engine = advice["engine"]
    cache = f"`{engine['kv_cache_dtype']}`"
    if "speculative_config" in engine:
        cache += ", MTP"
    tokens_at_worst = advice["tokens_at_worst"]
    worst_case = f"{tokens_at_worst:,}" if tokens_at_worst else "**Does not fit**"
    return f"`{name}`", cache, f"{engine['max_model_len']:,}", worst_case, advice["basis"]


def passages() -> Iterator[Passage]:
    rows = [_starting_point_row(point.name, point.advice) for point in starting_points.points()]
    yield Table("| Experiment | Cache", rows, RECOMMEND)
