"""Probes a server with requests of an exact length, and records what each did to it."""

import uuid
from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic

from genesis_lab.server import crashes, log
from genesis_lab.server.client import RequestRejected, ResponseTimeout, ServerError
from genesis_lab.server.local import LocalServer
from genesis_lab.workloads.prompts import filler
from genesis_lab.workloads.streams import map_concurrently

BOOT = "boot"
PROMPT = "prompt"
CHAT = "chat"
CONCURRENT = "concurrent"
CEILINGS = (BOOT, PROMPT, CHAT, CONCURRENT)

SERVED = "served"
REJECTED = "rejected"
HUNG = "hung"
TIMED_OUT = "timed_out"

# For the first request, which may compile kernels.
BASE_TIMEOUT_SECONDS = 120
# The prefill speed below which a probe times out.
MIN_GPU_PREFILL_TOK_S = 100
MIN_CPU_PREFILL_TOK_S = 10
_CACHE_HITS = "vllm:prefix_cache_hits_total"
_PREEMPTIONS = "vllm:num_preemptions_total"


def slowest_prefill(server: LocalServer) -> int:
    return MIN_GPU_PREFILL_TOK_S if server.gpus else MIN_CPU_PREFILL_TOK_S


@dataclass(frozen=True)
class Probe:
    """One attempt at a ceiling, as a run saves it. A boot's tokens are its `max_model_len`."""

    ceiling: str
    tokens: int
    outcome: str
    site: str | None = None
    # How far it got without harm, and a length by which it had failed.
    reached: int | None = None
    failed_by: int | None = None
    # For a boot: the `max_model_len` that its cache would admit.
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
    """Sends probes of up to `longest` tokens to one server.

    `tokens_per_second` is the slowest prefill that it waits for.
    """

    server: LocalServer
    longest: int
    output_tokens: int
    turn_tokens: int
    streams: int
    repeats: int
    tokens_per_second: float

    def __post_init__(self) -> None:
        self._start_chat()

    def _start_chat(self) -> None:
        self._conversation: list[int] = []
        self._salt = uuid.uuid4().hex
        self._chat_tokens_served = 0
        self._chat_tokens_requested = 0

    @cached_property
    def _filler(self) -> list[int]:
        return filler(self.server.client, self.longest, "cliff")

    def _send(self, prompt: list[int], timeout: float, salt: str | None = None) -> float:
        """Sends one request and returns its time to first token (TTFT)."""
        generation = self.server.client.generate(
            prompt, self.output_tokens, salt=salt, timeout=timeout
        )
        if generation.prompt_tokens != len(prompt):
            raise RequestRejected(f"it read {generation.prompt_tokens:,} of {len(prompt):,} tokens")
        if salt:
            self._conversation = prompt + generation.token_ids
        return generation.first_token_seconds

    def _grow_chat(self, tokens: int, timeout: float) -> float:
        """Adds turns until the prompt has this many tokens, and returns the last turn's TTFT.

        It continues the last probe's conversation, with the server's own answers in it.
        """
        if len(self._conversation) >= tokens:
            self._start_chat()
        while True:
            self._chat_tokens_requested = min(self._chat_tokens_served + self.turn_tokens, tokens)
            prompt = self._conversation + self._filler[len(self._conversation) :]
            ttft = self._send(prompt[: self._chat_tokens_requested], timeout, self._salt)
            self._chat_tokens_served = self._chat_tokens_requested
            if self._chat_tokens_served == tokens:
                return ttft

    def _concurrency(self, ceiling: str) -> int:
        return self.streams if ceiling == CONCURRENT else 1

    def _send_probe(self, ceiling: str, tokens: int, timeout: float) -> float:
        """Returns the slowest stream's TTFT, or that of a chat's last turn."""
        if ceiling == CHAT:
            return self._grow_chat(tokens, timeout)
        streams = self._concurrency(ceiling)
        prompts = [self._filler[:tokens]] * streams
        return max(map_concurrently(lambda prompt: self._send(prompt, timeout), prompts, streams))

    def __call__(self, ceiling: str, tokens: int, timeout_multiplier: float = 1) -> Probe:
        """Probes one length `repeats` times. A server that hangs or crashes is stopped."""
        total_tokens = tokens * self._concurrency(ceiling)
        timeout = timeout_multiplier * (
            BASE_TIMEOUT_SECONDS + total_tokens / self.tokens_per_second
        )
        started = monotonic()
        try:
            before = self.server.client.counters()
            ttfts = [self._send_probe(ceiling, tokens, timeout) for _ in range(self.repeats)]
            after = self.server.client.counters()
            probe = Probe(
                ceiling,
                tokens,
                SERVED,
                first_token_seconds=round(ttfts[-1], 3),
                cached_tokens=int(after.get(_CACHE_HITS, 0) - before.get(_CACHE_HITS, 0)),
                preemptions=int(after.get(_PREEMPTIONS, 0) - before.get(_PREEMPTIONS, 0)),
            )
        except ServerError as error:
            rejected = Probe(ceiling, tokens, REJECTED, cause=str(error))
            probe = self._classify_failure(error, rejected, timeout)
        return replace(probe, seconds=round(monotonic() - started, 2))

    def _classify_failure(self, error: ServerError, probe: Probe, timeout: float) -> Probe:
        """Returns the probe with its outcome: rejected, timed out, hung, or a crash."""
        if isinstance(error, RequestRejected):
            return probe
        if isinstance(error, ResponseTimeout):
            try:
                # Leaving a request aborts it, so an engine that was only slow is soon free.
                self.server.client.generate(self._filler[:1], 1, timeout=timeout / 2)
                return replace(probe, outcome=TIMED_OUT)
            except ResponseTimeout:
                self.server.stop()
                return self._with_failure_range(replace(probe, outcome=HUNG))
            except ServerError as follow_up_error:
                error = follow_up_error
        cause = self.server.failure_cause(error)
        self.server.stop()
        death = crashes.classify_crash(log.tail(self.server.log), booted=True)
        crashed = replace(
            probe,
            outcome=death.outcome,
            site=death.site,
            reached=death.reached,
            failed_by=death.failed_by,
            cause=cause,
        )
        return self._with_failure_range(crashed)

    def _with_failure_range(self, probe: Probe) -> Probe:
        """Sets how far the probe got.

        The log's range holds only for a lone prompt. A chat's range comes from its turns.
        """
        if probe.ceiling == CHAT:
            return replace(
                probe, reached=self._chat_tokens_served, failed_by=self._chat_tokens_requested
            )
        # A death while it decodes says nothing about shorter prompts.
        in_prefill = probe.ceiling == PROMPT and (probe.reached or 0) < probe.tokens
        return probe if in_prefill else replace(probe, reached=None, failed_by=None)
