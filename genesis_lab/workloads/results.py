"""What the workloads record in a trial. A key that is not required is missing from older runs."""

from collections.abc import Sequence
from typing import Any, NotRequired

from typing_extensions import TypedDict


class TimedRequest(TypedDict):
    prompt_digest: str
    token_ids: Sequence[int]
    prompt_tokens: int
    output_tokens: int
    first_token_seconds: float
    wall_seconds: float
    # From the first chunk to the last, and the tokens that came after the first.
    decode_seconds: float
    decode_tokens: int
    finish_reason: NotRequired[str]
    loops: NotRequired[bool]
    # Only in an `arithmetic` workload.
    correct: NotRequired[bool]
    # Only in a `needle` workload.
    recalled: NotRequired[bool]


class TimedWorkload(TypedDict):
    name: str
    requests: list[TimedRequest]
    drafts: int
    accepted: int
    # By patch, how often it ran during these requests.
    engaged: dict[str, int]
    # What else the patches counted meanwhile, such as "GL8 accepted".
    counters: NotRequired[dict[str, int]]
    seconds: NotRequired[float]
    joules: NotRequired[float | None]
    cache_queries: NotRequired[int]
    cache_hits: NotRequired[int]
    accepted_by_position: NotRequired[list[int]]
    # The kernels that compiled during these requests.
    compiled: NotRequired[list[str]]


class TimingResult(TypedDict):
    workloads: list[TimedWorkload]
    peak_memory_bytes: int | None
    # One for each of vLLM's processes, as `overlay.receipts` describes them.
    receipts: list[dict[str, Any]]
    power_limit_watts: NotRequired[float | None]
    flags: NotRequired[list[str]]
    # The capacity of the KV cache, as the server logged it.
    cache_tokens: NotRequired[int | None]


class Score(TypedDict):
    """How far stock, with the arm's own cache, agrees with one answer."""

    tokens: int
    agreed: int
    regret_nats: float
    # Each position at which stock chose another token, and that token.
    stock_choices: NotRequired[list[tuple[int, int]]]


class Regrets(TypedDict):
    """How far the uncompressed model ranks one answer's tokens, and stock's, below its best."""

    prompt_digest: str
    tokens: NotRequired[int]
    # A position, the arm's regret there, and stock's.
    regrets: list[tuple[int, float, float]]


class _AnswerLabel(TypedDict):
    workload: str
    request: NotRequired[int]


class AnswerScore(_AnswerLabel, Score): ...


class AnswerDistance(_AnswerLabel, Regrets): ...


class ScoringResult(TypedDict):
    """Both are keyed by the id of the timing trial that gave the answers."""

    scores: dict[str, list[AnswerScore]]
    distances: NotRequired[dict[str, list[AnswerDistance]]]


class ScoredText(TypedDict):
    name: str
    digest: str
    # For each block: its tokens, and their summed negative log-probability.
    blocks: list[tuple[int, float]]


class PerplexityResult(TypedDict):
    texts: list[ScoredText]
    engaged: dict[str, int]
