"""Replays an arm's answers on a reference server, each token on the prefix that produced it.

Scoring finds the token that stock, with the arm's cache, would have chosen in each place. Judging
finds how far the uncompressed model ranks the arm's token, and stock's, below its own best.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from genesis_lab.server.client import Client, ServerError
from genesis_lab.server.launch import Server
from genesis_lab.workloads.prompts import Workload, digest
from genesis_lab.workloads.streams import in_streams

ALTERNATIVES = 20
# What `Client.replay` needs of the reference.
REFERENCE_ENGINE = {
    "enable_trace_replay": True,
    "enable_scale_out": True,
    "max_logprobs": ALTERNATIVES,
    "logprobs_mode": None,
}
# Longer prompts go one at a time. In a batch they would be cut into other steps than the arm's,
# and a step reads its own tokens uncompressed.
BATCHED_PROMPT_TOKENS, STREAMS = 256, 8
# No one token may decide a verdict.
MAX_REGRET_NATS = 4.0
# The judge decodes the prompt's last tokens, and so rounds otherwise than the scoring did. Where
# one server does both, stock's distance is then its rounding noise, rather than zero.
DECODED_PROMPT_TOKENS = 8

Result = TypeVar("Result")


@dataclass(frozen=True)
class Answer:
    """What one request of one trial returned. Its prompt is made again rather than stored."""

    trial: str
    workload: Workload
    round: int
    request: int
    prompt_digest: str
    prompt_tokens: int
    token_ids: tuple[int, ...]
    # Once it is scored: (position, token) wherever stock would have chosen another token.
    stock_choices: tuple[tuple[int, int], ...] = ()

    @property
    def content(self) -> tuple[object, ...]:
        """Answers that share it are replayed once."""
        return self.prompt_digest, self.token_ids, self.stock_choices

    @property
    def is_batched(self) -> bool:
        return self.prompt_tokens <= BATCHED_PROMPT_TOKENS and not self.workload.shared_tokens

    def prompt(self, client: Client) -> list[int]:
        prompt = self.workload.prompt(client, self.round, self.request)
        if digest(prompt) != self.prompt_digest:
            raise ServerError(f"the reference tokenises the prompts of {self.trial} differently")
        return prompt

    def with_score(self, score: dict[str, Any]) -> "Answer":
        return replace(self, stock_choices=tuple(map(tuple, score["stock_choices"])))


def _score(client: Client, answer: Answer) -> dict[str, Any]:
    # Like the arm, the reference then reads a shared prefix from its cache.
    salt = digest(answer.trial.encode()) if answer.workload.shared_tokens else None
    steps = client.replay(answer.prompt(client), answer.token_ids, 1, salt)
    choices, regret = [], 0.0
    for position, (token, logprobs) in enumerate(zip(answer.token_ids, steps, strict=True)):
        best = max(logprobs, key=logprobs.__getitem__)
        if logprobs[best] > logprobs[token]:
            choices.append((position, best))
            regret += logprobs[best] - logprobs[token]
    agreed = len(steps) - len(choices)
    return {"tokens": len(steps), "agreed": agreed, "regret_nats": regret, "stock_choices": choices}


def _regret(logprobs: dict[int, float], token: int) -> float:
    """A token outside the alternatives counts as the last of them, be it the arm's or stock's."""
    listed = sorted(logprobs.values(), reverse=True)[:ALTERNATIVES]
    logprob = max(logprobs.get(token, listed[-1]), listed[-1])
    return round(min(listed[0] - logprob, MAX_REGRET_NATS), 3)


def _judge(client: Client, answer: Answer) -> dict[str, Any]:
    prompt = answer.prompt(client)
    moved = min(DECODED_PROMPT_TOKENS, len(prompt) - 1)
    prefilled, decoded = prompt[: len(prompt) - moved], prompt[len(prompt) - moved :]
    steps = client.replay(prefilled, [*decoded, *answer.token_ids], ALTERNATIVES)[moved:]
    stock_choices, regrets = dict(answer.stock_choices), []
    for position, (token, logprobs) in enumerate(zip(answer.token_ids, steps, strict=True)):
        own = _regret(logprobs, token)
        stock = _regret(logprobs, stock_choices.get(position, token))
        if own or stock:
            regrets.append((position, own, stock))
    return {"prompt_digest": answer.prompt_digest, "tokens": len(steps), "regrets": regrets}


def _for_each(
    replay: Callable[[Client, Answer], Result], client: Client, answers: Sequence[Answer]
) -> list[Result]:
    distinct = {answer.content: answer for answer in answers}.values()
    results: dict[object, Result] = {}
    for is_batched, streams in ((True, STREAMS), (False, 1)):
        own = [answer for answer in distinct if answer.is_batched == is_batched]
        replayed = in_streams(lambda answer: replay(client, answer), own, streams)
        results |= {answer.content: result for answer, result in zip(own, replayed, strict=True)}
    return [results[answer.content] for answer in answers]


def _by_trial(
    answers: Sequence[Answer], results: Sequence[dict[str, Any]]
) -> dict[str, list[dict[str, Any]]]:
    grouped = defaultdict(list)
    for answer, result in zip(answers, results, strict=True):
        place = {"workload": answer.workload.name, "request": answer.request}
        grouped[answer.trial].append(place | result)
    return dict(grouped)


@dataclass(frozen=True)
class Scoring:
    answers: Sequence[Answer]
    # Whether it judges them too, and beside them those that other references have scored.
    judges: bool = False
    scored_elsewhere: Sequence[Answer] = field(default_factory=tuple)

    def __call__(self, server: Server) -> dict[str, Any]:
        scores = _for_each(_score, server.client, self.answers)
        result = {"scores": _by_trial(self.answers, scores)}
        if self.judges:
            scored = [*map(Answer.with_score, self.answers, scores), *self.scored_elsewhere]
            result["distances"] = _by_trial(scored, _for_each(_judge, server.client, scored))
        return result
