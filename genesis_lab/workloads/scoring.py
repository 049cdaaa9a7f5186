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
from genesis_lab.workloads.results import Regrets, Score, ScoringResult
from genesis_lab.workloads.streams import map_concurrently

TOP_LOGPROBS = 20
# What `Client.replay` needs of the reference.
REFERENCE_ENGINE = {
    "enable_trace_replay": True,
    "enable_scale_out": True,
    "max_logprobs": TOP_LOGPROBS,
    "logprobs_mode": None,
}
# Longer prompts go one at a time. In a batch they would be cut into other steps than the arm's,
# and a step reads its own tokens uncompressed.
MAX_BATCHED_PROMPT_TOKENS = 256
BATCH_STREAMS = 8
# No one token may decide a verdict.
MAX_REGRET_NATS = 4.0
# The judge decodes the prompt's last tokens, and so rounds differently from the scoring. Where
# one server does both, stock's distance is then its rounding noise, rather than zero.
DECODED_PROMPT_TOKENS = 8

Result = TypeVar("Result")


@dataclass(frozen=True)
class Answer:
    """The output of one request of one trial. Its prompt is built again rather than stored."""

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
    def replay_key(self) -> tuple[object, ...]:
        """Returns what a replay depends on. Answers with the same key are replayed once."""
        # An agent's turn finds in the cache what the same trial's earlier turns left there.
        trial = self.trial if self.workload.kind == "agent" else None
        return self.prompt_digest, self.token_ids, self.stock_choices, trial

    @property
    def is_batched(self) -> bool:
        return self.prompt_tokens <= MAX_BATCHED_PROMPT_TOKENS and not self.workload.shares_prefix

    def prompt(self, client: Client) -> list[int]:
        """Builds the prompt again. Raises a ServerError if it is not the one that the arm got."""
        prompt = self.workload.prompt(client, self.round, self.request)
        if digest(prompt) != self.prompt_digest:
            raise ServerError(f"the reference tokenises the prompts of {self.trial} differently")
        return prompt

    def with_score(self, score: Score) -> "Answer":
        """Returns a copy that holds the stock choices of this score."""
        return replace(
            self,
            stock_choices=tuple((position, token) for position, token in score["stock_choices"]),
        )


def _score(client: Client, answer: Answer) -> Score:
    """Returns where the reference would have chosen another token, and by how much."""
    # Like the arm, the reference then reads a shared prefix from its cache.
    salt = digest(answer.trial.encode()) if answer.workload.shares_prefix else None
    steps = client.replay(answer.prompt(client), answer.token_ids, top_logprobs=1, salt=salt)
    stock_choices = []
    regret = 0.0
    for position, (token, logprobs) in enumerate(zip(answer.token_ids, steps, strict=True)):
        best = max(logprobs, key=logprobs.__getitem__)
        if logprobs[best] > logprobs[token]:
            stock_choices.append((position, best))
            regret += logprobs[best] - logprobs[token]
    agreed = len(steps) - len(stock_choices)
    return {
        "tokens": len(steps),
        "agreed": agreed,
        "regret_nats": regret,
        "stock_choices": stock_choices,
    }


def _regret(logprobs: dict[int, float], token: int) -> float:
    """Returns how far the token's log-probability is below the best one, in nats.

    A token outside the top ones counts as the last of them, be it the arm's or stock's.
    """
    top = sorted(logprobs.values(), reverse=True)[:TOP_LOGPROBS]
    logprob = max(logprobs.get(token, top[-1]), top[-1])
    return round(min(top[0] - logprob, MAX_REGRET_NATS), 3)


def _judge(client: Client, answer: Answer) -> Regrets:
    """Returns the arm's regret and stock's, at each position where either is above zero."""
    prompt = answer.prompt(client)
    num_decoded = min(DECODED_PROMPT_TOKENS, len(prompt) - 1)
    prefilled = prompt[: len(prompt) - num_decoded]
    decoded = prompt[len(prompt) - num_decoded :]
    steps = client.replay(prefilled, [*decoded, *answer.token_ids], TOP_LOGPROBS)[num_decoded:]
    stock_choices = dict(answer.stock_choices)
    regrets = []
    for position, (token, logprobs) in enumerate(zip(answer.token_ids, steps, strict=True)):
        arm_regret = _regret(logprobs, token)
        stock_regret = _regret(logprobs, stock_choices.get(position, token))
        if arm_regret or stock_regret:
            regrets.append((position, arm_regret, stock_regret))
    return {"prompt_digest": answer.prompt_digest, "tokens": len(steps), "regrets": regrets}


def _replay_all(
    replay: Callable[[Client, Answer], Result], client: Client, answers: Sequence[Answer]
) -> list[Result]:
    """Returns one result per answer, and replays equal answers only once."""
    distinct = {answer.replay_key: answer for answer in answers}.values()
    results: dict[object, Result] = {}
    for is_batched, streams in ((True, BATCH_STREAMS), (False, 1)):
        group = [answer for answer in distinct if answer.is_batched == is_batched]
        replayed = map_concurrently(lambda answer: replay(client, answer), group, streams)
        results |= {
            answer.replay_key: result for answer, result in zip(group, replayed, strict=True)
        }
    return [results[answer.replay_key] for answer in answers]


def _group_by_trial(
    answers: Sequence[Answer], results: Sequence[Score | Regrets]
) -> dict[str, list[Any]]:
    """Labels each result with its workload and request."""
    grouped = defaultdict(list)
    for answer, result in zip(answers, results, strict=True):
        request = {"workload": answer.workload.name, "request": answer.request}
        grouped[answer.trial].append({**request, **result})
    return dict(grouped)


@dataclass(frozen=True)
class Scoring:
    """A task that scores answers on a reference server."""

    answers: Sequence[Answer]
    # Whether it also judges these answers, and those that other references have scored.
    judges: bool = False
    scored_elsewhere: Sequence[Answer] = field(default_factory=tuple)

    def __call__(self, server: Server) -> ScoringResult:
        scores = _replay_all(_score, server.client, self.answers)
        result = ScoringResult(scores=_group_by_trial(self.answers, scores))
        if self.judges:
            scored = [*map(Answer.with_score, self.answers, scores), *self.scored_elsewhere]
            result["distances"] = _group_by_trial(
                scored, _replay_all(_judge, server.client, scored)
            )
        return result
