"""What a server's own metrics say of its decoding, and a request that follows a written answer."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

from decode_speed import counts as patch_counts

from genesis_lab.server import log_stats
from genesis_lab.server.local import LocalServer

METRICS = {
    "requests": "vllm:request_decode_time_seconds_count",
    "seconds": "vllm:request_decode_time_seconds_sum",
    "tokens": "vllm:generation_tokens_total",
    "steps": "vllm:spec_decode_num_drafts_total",
    "drafted": "vllm:spec_decode_num_draft_tokens_total",
    "accepted": "vllm:spec_decode_num_accepted_tokens_total",
}
RECEIPTS = {"copied": "GL8 accepted", "long_steps": "GL8 long steps"}


def _read(server: LocalServer) -> Counter[str]:
    metrics = server.client.counters()
    engaged = patch_counts(server) if "GL8" in server.spec.plan.settings else Counter()
    counts = {name: metrics.get(metric, 0) for name, metric in METRICS.items()}
    return Counter(counts | {name: engaged[key] for name, key in RECEIPTS.items()})


@contextlib.contextmanager
def decode_counts(server: LocalServer) -> Iterator[dict[str, float]]:
    """Yields a dict, and fills it with what the server decoded inside, first tokens left out."""
    counts: dict[str, float] = {}
    before = _read(server)
    yield counts
    after = _read(server)
    counts |= {name: round(after[name] - before[name], 5) for name in after}
    counts["tokens"] -= counts["requests"]
    # Without speculation, each token is a step.
    counts["steps"] = counts["steps"] or counts["tokens"]


def memory_stats(server: LocalServer) -> log_stats.BootMemoryStats:
    return log_stats.memory_stats(server.log.read_text(errors="replace"))


def follow(
    server: LocalServer, prompt: Sequence[int], answer: Sequence[int], salt: str | None = None
) -> None:
    """Makes the server decode the answer. A draft is accepted only if it is the answer's token."""
    if server.client.follow(prompt, answer, salt)["token_ids"] != list(answer):
        raise RuntimeError("The server did not follow the answer.")
