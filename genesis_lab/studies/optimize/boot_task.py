"""What one boot of a config measures: its speed, a quick look at its output, and its proof."""

import contextlib
import os
import time
from dataclasses import dataclass
from typing import NotRequired, cast

from typing_extensions import TypedDict

from genesis_lab.privacy import make_scrubber
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.servers.real_use import RealUseResult, RealUseTask
from genesis_lab.runs.servers.trial import TrialKind
from genesis_lab.server.client import RequestRejected
from genesis_lab.server.local import LocalServer
from genesis_lab.studies.optimize.planning.steps import Stage, Step
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.workloads import ceilings, perplexity, self_check
from genesis_lab.workloads.prompts import PASSAGE_TOKENS, Workload
from genesis_lab.workloads.results import ScoredText, TimingResult
from genesis_lab.workloads.timing import Timing

TOOL_PROBE, IMAGE_PROBE = "agent", "image"
FULL_CONTEXT_OUTPUT_TOKENS = 32
CPU_PASSAGE_TOKENS = 256


class FullContext(TypedDict):
    # With its answer.
    tokens: int
    # As a cliff's probe names it.
    outcome: str
    first_token_seconds: float | None
    cause: str | None


class BootResult(TimingResult):
    # From the first request to the last.
    seconds: float
    agreement: NotRequired[float]
    passage: NotRequired[ScoredText]
    full_context: NotRequired[FullContext]
    real_use: NotRequired[RealUseResult]


BOOT = TrialKind(TIMING.name, BootResult)


@dataclass(frozen=True)
class BootTask:
    run: OptimizeRun
    step: Step

    def __call__(self, server: LocalServer) -> BootResult:
        started = time.monotonic()
        result = cast(BootResult, Timing(self.run.journal.workloads, self.step.round)(server))
        if self.run.experiment.has_real_output:
            # A server may be set to give no log-probabilities.
            with contextlib.suppress(RequestRejected):
                self._look_at_output(server, result)
        if self.step.is_proof:
            result["full_context"] = self._send_full_context(server)
            result["real_use"] = self._use(server)
        result["seconds"] = round(time.monotonic() - started, 1)
        return result

    def _look_at_output(self, server: LocalServer, result: BootResult) -> None:
        client = server.client
        result["agreement"] = self_check.agreement(client, client.max_model_len())
        if self.step.stage is Stage.SEARCH:
            # One length for every config, so that their blocks pair up.
            tokens = PASSAGE_TOKENS if server.gpus else CPU_PASSAGE_TOKENS
            tokens = min(tokens, self.run.journal.shared_context - 1)
            passage = Workload(kind="perplexity", requests=1)
            result["passage"] = perplexity.score_text(client, passage, tokens)

    def _send_full_context(self, server: LocalServer) -> FullContext:
        tokens = self.run.journal.needs.context
        if (limit := server.client.max_model_len()) < tokens:
            cause = f"its max_model_len is {limit:,}"
            return FullContext(
                tokens=tokens, outcome=ceilings.REJECTED, first_token_seconds=None, cause=cause
            )
        send = ceilings.Prober(
            server,
            longest=tokens,
            output_tokens=FULL_CONTEXT_OUTPUT_TOKENS,
            turn_tokens=tokens,
            streams=1,
            repeats=1,
            tokens_per_second=ceilings.slowest_prefill(server),
        )
        probe = send(ceilings.PROMPT, tokens - FULL_CONTEXT_OUTPUT_TOKENS)
        return FullContext(
            tokens=tokens,
            outcome=probe.outcome,
            first_token_seconds=probe.first_token_seconds,
            cause=probe.cause and make_scrubber(os.environ)(probe.cause),
        )

    def _use(self, server: LocalServer) -> RealUseResult:
        """The user's own config gets no soak. Its answers are what the others' are held to."""
        experiment = self.run.experiment
        probes = [TOOL_PROBE, *([IMAGE_PROBE] if self.run.journal.needs.images else [])]
        keys = {
            "probes": list(dict.fromkeys([*probes, *experiment.probes])),
            "soak_minutes": experiment.soak_minutes if any(self.step.config) else 0,
        }
        return RealUseTask(experiment.model_copy(update=keys))(server)
