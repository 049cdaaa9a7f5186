"""Quick checks of a server that hold for any model, however weak."""

from collections.abc import Iterator
from typing import NamedTuple

from genesis_lab.report.real_use_results import PASSED
from genesis_lab.runs.servers.real_use import FAILED, SKIPPED
from genesis_lab.server.client import Client, RequestRejected, ServerError
from genesis_lab.workloads import self_check
from genesis_lab.workloads.timing import COUNTERS

UNDECIDED = "undecided"


class Check(NamedTuple):
    name: str
    result: str
    detail: str


def _read_counters(client: Client) -> dict[str, float]:
    try:
        return client.counters()
    except (RequestRejected, ValueError):
        # A proxy may hide /metrics.
        return {}


def _check_output(client: Client, prompt_ids: list[int], output_ids: list[int]) -> Check:
    """Checks that the server's prefill ranks first most of the tokens that it decoded."""
    try:
        agreed = client.count_top_ranked(prompt_ids, output_ids)
    except RequestRejected as error:
        return Check("output", SKIPPED, f"it gives no log-probabilities of a prompt: {error}")
    except ServerError as error:
        return Check("output", FAILED, str(error))
    detail = f"its prefill agrees with {agreed} of the {len(output_ids)} tokens that it decoded"
    if agreed >= self_check.MIN_AGREEMENT * len(output_ids):
        return Check("output", PASSED, detail)
    advice = "Stock does this when it speculates on a TurboQuant cache: P67 fixes that"
    return Check("output", FAILED, f"garbled: {detail}. {advice}")


def _check_speculation(before: dict[str, float], after: dict[str, float]) -> Check:
    """Checks that a draft was accepted between two readings of the metrics."""
    drafts = after.get(COUNTERS["drafts"], 0) - before.get(COUNTERS["drafts"], 0)
    accepted = after.get(COUNTERS["accepted"], 0) - before.get(COUNTERS["accepted"], 0)
    if not drafts:
        return Check("speculation", SKIPPED, "its metrics show no drafts")
    detail = f"{accepted:.0f} tokens accepted from {drafts:.0f} drafts"
    # On one short answer, a working n-gram drafter can miss every time.
    return Check("speculation", PASSED if accepted else UNDECIDED, detail)


def check_one_completion(client: Client, max_model_len: int) -> Iterator[Check]:
    """Generates one greedy answer, and yields the `stream`, `output` and `speculation` checks."""
    prompt, max_tokens = self_check.request(client, max_model_len)
    before = _read_counters(client)
    answer = client.generate(prompt, max_tokens)
    after = _read_counters(client)
    detail = f"{answer.output_tokens} of {max_tokens} tokens"
    detail += f", time to first token (TTFT) {answer.first_token_seconds:.2f} s"
    if answer.decode_tokens and answer.decode_seconds:
        detail += f", then {answer.decode_tokens / answer.decode_seconds:.1f} tok/s"
    yield Check("stream", PASSED if answer.output_tokens == max_tokens else FAILED, detail)
    yield _check_output(client, prompt, answer.token_ids)
    yield _check_speculation(before, after)
