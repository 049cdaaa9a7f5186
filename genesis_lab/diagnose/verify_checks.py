"""Quick checks of a server that hold for any model, however weak."""

from collections.abc import Iterator
from typing import NamedTuple

from genesis_lab.report.real_use_results import PASSED
from genesis_lab.runs.real_use import FAILED, SKIPPED
from genesis_lab.server.client import Client, RequestRejected, ServerError
from genesis_lab.workloads.prompts import QUESTIONS
from genesis_lab.workloads.timing import COUNTERS

UNDECIDED = "undecided"
ANSWER_TOKENS = 48
# Prefill and decode may read a quantised cache differently, so this is laxer than an ablation.
MIN_AGREEMENT = 0.6
# It repeats itself, so that n-gram speculation has something to draft.
_QUESTION = f"Copy this twice, then do it: {QUESTIONS['code'][0]}"


class Check(NamedTuple):
    name: str
    result: str
    detail: str


def _counters(client: Client) -> dict[str, float]:
    try:
        return client.counters()
    except (RequestRejected, ValueError):
        # A proxy may hide /metrics.
        return {}


def _output(client: Client, prompt: list[int], answer: list[int]) -> Check:
    try:
        agreed = client.first_choices(prompt, answer)
    except RequestRejected as error:
        return Check("output", SKIPPED, f"it gives no log-probabilities of a prompt: {error}")
    except ServerError as error:
        return Check("output", FAILED, str(error))
    detail = f"its prefill agrees with {agreed} of the {len(answer)} tokens that it decoded"
    if agreed >= MIN_AGREEMENT * len(answer):
        return Check("output", PASSED, detail)
    advice = "Stock does this when it speculates on a TurboQuant cache: P67 mends that"
    return Check("output", FAILED, f"garbled: {detail}. {advice}")


def _speculation(before: dict[str, float], after: dict[str, float]) -> Check:
    drafts, accepted = (
        after.get(COUNTERS[key], 0) - before.get(COUNTERS[key], 0) for key in ("drafts", "accepted")
    )
    if not drafts:
        return Check("speculation", SKIPPED, "its metrics show no drafts")
    detail = f"{accepted:.0f} tokens accepted from {drafts:.0f} drafts"
    # On one short answer, a sound n-gram drafter can miss every time.
    return Check("speculation", PASSED if accepted else UNDECIDED, detail)


def of_one_answer(client: Client, context: int) -> Iterator[Check]:
    prompt = client.tokenize_chat([{"role": "user", "content": _QUESTION}])[-(context // 2) :]
    wanted, before = min(ANSWER_TOKENS, context // 4), _counters(client)
    answer = client.generate(prompt, wanted)
    after = _counters(client)
    detail = f"{answer.output_tokens} of {wanted} tokens"
    detail += f", the first in {answer.first_token_seconds:.2f} s"
    if answer.decode_tokens and answer.decode_seconds:
        detail += f", then {answer.decode_tokens / answer.decode_seconds:.1f} tok/s"
    yield Check("stream", PASSED if answer.output_tokens == wanted else FAILED, detail)
    yield _output(client, prompt, answer.token_ids)
    yield _speculation(before, after)
