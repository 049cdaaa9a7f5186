"""Requests of an exact length, and what each did to the server."""

import uuid
from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic

from genesis_lab.server import deaths, log
from genesis_lab.server.client import RequestRejected, ResponseTimeout, ServerError
from genesis_lab.server.local import LocalServer
from genesis_lab.workloads.prompts import filler
from genesis_lab.workloads.streams import in_streams

BOOT, PROMPT, CHAT, CONCURRENT = CEILINGS = "boot", "prompt", "chat", "concurrent"
SERVED, REJECTED, HUNG, TIMED_OUT = "served", "rejected", "hung", "timed_out"
# For the first request, which may compile kernels.
BASE_SECONDS = 120
_COUNTERS = {
    "cached_tokens": "vllm:prefix_cache_hits_total",
    "preemptions": "vllm:num_preemptions_total",
}


@dataclass(frozen=True)
class Probe:
    """One attempt at a ceiling. A boot's tokens are its `max_model_len`."""

    ceiling: str
    tokens: int
    outcome: str
    site: str | None = None
    # How far it got without harm, and a length by which it had failed.
    reached: int | None = None
    failed_by: int | None = None
    # Of a boot: the `max_model_len` that its cache would admit.
    estimate: int | None = None
    seconds: float | None = None
    first_token_seconds: float | None = None
    cached_tokens: int | None = None
    preemptions: int | None = None
    cause: str | None = None

    @property
    def failed(self) -> bool:
        return self.outcome not in (SERVED, TIMED_OUT)

    @property
    def was_fatal(self) -> bool:
        return self.failed and self.outcome != REJECTED


@dataclass
class Prober:
    server: LocalServer
    longest: int
    output_tokens: int
    turn_tokens: int
    streams: int
    repeats: int
    tokens_per_second: float

    def __post_init__(self) -> None:
        self._start_a_chat()

    def _start_a_chat(self) -> None:
        self._conversation: list[int] = []
        self._salt, self._chat_served, self._chat_asked = uuid.uuid4().hex, 0, 0

    @cached_property
    def _filler(self) -> list[int]:
        return filler(self.server.client, self.longest, "cliff")

    def _send(self, prompt: list[int], timeout: float, salt: str | None = None) -> float:
        answer = self.server.client.generate(prompt, self.output_tokens, salt=salt, timeout=timeout)
        if answer.prompt_tokens != len(prompt):
            raise RequestRejected(f"it read {answer.prompt_tokens:,} of {len(prompt):,} tokens")
        if salt:
            self._conversation = prompt + answer.token_ids
        return answer.first_token_seconds

    def _chat(self, tokens: int, timeout: float) -> float:
        """Goes on from the last probe's conversation, with the server's own answers in it."""
        if len(self._conversation) >= tokens:
            self._start_a_chat()
        while True:
            self._chat_asked = min(self._chat_served + self.turn_tokens, tokens)
            prompt = self._conversation + self._filler[len(self._conversation) :]
            waited = self._send(prompt[: self._chat_asked], timeout, self._salt)
            self._chat_served = self._chat_asked
            if self._chat_served == tokens:
                return waited

    def _ask(self, ceiling: str, tokens: int, timeout: float) -> float:
        """The seconds to the last first token."""
        if ceiling == CHAT:
            return self._chat(tokens, timeout)
        prompts = [self._filler[:tokens]] * (self.streams if ceiling == CONCURRENT else 1)
        return max(in_streams(lambda prompt: self._send(prompt, timeout), prompts, len(prompts)))

    def __call__(self, ceiling: str, tokens: int, timeout_multiplier: float = 1) -> Probe:
        work = tokens * (self.streams if ceiling == CONCURRENT else 1)
        timeout = timeout_multiplier * (BASE_SECONDS + work / self.tokens_per_second)
        started = monotonic()
        try:
            before = self.server.client.counters()
            waits = [self._ask(ceiling, tokens, timeout) for _ in range(self.repeats)]
            after = self.server.client.counters()
            gained = {k: int(after.get(n, 0) - before.get(n, 0)) for k, n in _COUNTERS.items()}
            probe = Probe(ceiling, tokens, SERVED, first_token_seconds=round(waits[-1], 3))
            probe = replace(probe, **gained)  # type: ignore[arg-type]
        except ServerError as error:
            probe = self._after(error, Probe(ceiling, tokens, REJECTED, cause=str(error)), timeout)
        return replace(probe, seconds=round(monotonic() - started, 2))

    def _after(self, error: ServerError, probe: Probe, timeout: float) -> Probe:
        if isinstance(error, RequestRejected):
            return probe
        if isinstance(error, ResponseTimeout):
            try:
                # Leaving a request aborts it, so an engine that was only slow is soon free.
                self.server.client.generate(self._filler[:1], 1, timeout=timeout / 2)
                return replace(probe, outcome=TIMED_OUT)
            except ResponseTimeout:
                self.server.stop()
                return self._placed(replace(probe, outcome=HUNG))
            except ServerError as later:
                error = later
        cause = self.server.explain(error)
        self.server.stop()
        death = deaths.diagnose(log.tail(self.server.log), booted=True)
        return self._placed(replace(probe, **vars(death), cause=cause))

    def _placed(self, probe: Probe) -> Probe:
        """The log's place is that of one prompt alone. A chat is placed by its turns."""
        if probe.ceiling == CHAT:
            return replace(probe, reached=self._chat_served, failed_by=self._chat_asked)
        # A death while it decodes says nothing about shorter prompts.
        in_prefill = probe.ceiling == PROMPT and (probe.reached or 0) < probe.tokens
        return probe if in_prefill else replace(probe, reached=None, failed_by=None)
