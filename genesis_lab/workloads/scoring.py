"""The output check: a reference server scores each token that an arm gave, on the same prefix."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from genesis_lab.server.client import Client, ServerError
from genesis_lab.server.launch import Server
from genesis_lab.workloads.prompts import Workload, digest
from genesis_lab.workloads.streams import in_streams

# What `Client.regrets` needs of the reference.
REFERENCE_ENGINE = {"enable_trace_replay": True, "enable_scale_out": True}
# Longer prompts go one at a time. In a batch they would be cut into other steps than the arm's,
# and a step reads its own tokens uncompressed.
BATCHED_PROMPT_TOKENS = 256


@dataclass(frozen=True)
class Answer:
    """What one request of one trial returned. Its prompt is made again rather than stored."""

    trial: str
    workload: Workload
    round: int
    request: int
    prompt_digest: str
    token_ids: tuple[int, ...]

    @property
    def text(self) -> tuple[str, tuple[int, ...]]:
        return self.prompt_digest, self.token_ids

    def prompt(self, client: Client) -> list[int]:
        prompt = self.workload.prompt(client, self.round, self.request)
        if digest(prompt) != self.prompt_digest:
            raise ServerError(f"the reference tokenises the prompts of {self.trial} differently")
        return prompt


@dataclass(frozen=True)
class Scoring:
    answers: Sequence[Answer]

    def __call__(self, server: Server) -> dict[str, Any]:
        client = server.client
        prompts = {text: a.prompt(client) for text, a in {a.text: a for a in self.answers}.items()}
        streams = 8 if max(map(len, prompts.values())) <= BATCHED_PROMPT_TOKENS else 1
        scored = in_streams(lambda text: client.regrets(prompts[text], text[1]), prompts, streams)
        regrets = dict(zip(prompts, scored, strict=True))

        scores = defaultdict(list)
        for answer in self.answers:
            each = regrets[answer.text]
            scores[answer.trial].append(
                {
                    "workload": answer.workload.name,
                    "request": answer.request,
                    "tokens": len(each),
                    "agreed": sum(regret == 0 for regret in each),
                    "regret_nats": sum(each),
                }
            )
        return {"scores": dict(scores)}
