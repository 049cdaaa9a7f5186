"""One boot of a cliff study: it probes for as long as the server lives and has more to tell."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

from genesis_lab.overlay.receipts import engagement_counts
from genesis_lab.privacy import make_scrubber
from genesis_lab.runs.servers.boots import Job
from genesis_lab.server import crashes, log, log_stats
from genesis_lab.server.local import LocalServer
from genesis_lab.server.log_stats import BootMemoryStats
from genesis_lab.studies.cliff import forecast
from genesis_lab.studies.cliff.memory_settings import MemorySettingResult
from genesis_lab.studies.cliff.trials import CLIFF, CliffResult, ProbeRecord
from genesis_lab.workloads.ceilings import BOOT, SERVED, Probe, Prober, slowest_prefill


class ProbeRequest(NamedTuple):
    ceiling: str
    tokens: int
    timeout_multiplier: int


@dataclass(frozen=True)
class CliffBoot:
    # What is known of the setting before this boot.
    setting_result: MemorySettingResult
    max_model_len: int
    # The nearest setting whose `max_model_len` is known.
    neighbour: MemorySettingResult | None

    @property
    def job(self) -> Job:
        result = self.setting_result
        server = result.experiment.server_at(result.arm, result.setting, self.max_model_len)
        return Job(
            kind=CLIFF.name,
            arm=result.arm,
            round=None,
            server=server,
            task=self,
            if_boot_fails=self.failed_boot_result,
        )

    def _first_guess(self, ceiling: str) -> int | None:
        """Returns the neighbour's longest served length, if its failure gave no position.

        Where a crash says how far the prompt got, one probe of the full length finds the edge.
        """
        edge = self.neighbour.run_time_edges.get(ceiling) if self.neighbour else None
        if edge is None or edge.failure is None or edge.failure.reached is not None:
            return None
        return edge.longest_served

    def next_probe(self, probes: Sequence[Probe]) -> ProbeRequest | None:
        """Returns what to try after this boot's `probes`. Any that cannot be fatal goes first."""
        earlier_boots = self.setting_result.boots
        result = replace(self.setting_result, boots=[*earlier_boots, probes])
        if result.max_model_len != self.max_model_len or probes[-1].was_fatal:
            return None
        risky = []
        for ceiling, edge in result.run_time_edges.items():
            length = edge.next_length(
                boot_index=len(earlier_boots),
                confirm=result.experiment.confirm,
                first_guess=partial(self._first_guess, ceiling),
            )
            if not length:
                continue
            request = ProbeRequest(ceiling, length, edge.timeout_multiplier(length))
            was_reached = edge.failure is not None and length == edge.failure.reached
            if was_reached or length <= (edge.longest_served or 0):
                return request
            risky.append(request)
        return risky[0] if risky else None

    def run_probes(self, boot: Probe, send_probe: Callable[[str, int, int], Probe]) -> list[Probe]:
        """Probes until the server dies or has no more to tell, and returns `boot` and the rest."""
        probes = [boot]
        while request := self.next_probe(probes):
            probes.append(send_probe(request.ceiling, request.tokens, request.timeout_multiplier))
        return probes

    def trial_result(self, probes: Sequence[Probe], memory: BootMemoryStats) -> CliffResult:
        """Returns what the trial records, with the user's secrets scrubbed from each cause."""
        scrub = make_scrubber(os.environ)
        scrubbed = [replace(probe, cause=probe.cause and scrub(probe.cause)) for probe in probes]
        return CliffResult(
            setting=self.setting_result.setting,
            limit=self.setting_result.length_limit,
            probes=[cast(ProbeRecord, _without_nones(probe)) for probe in scrubbed],
            figures=_without_nones(memory),
        )

    def _prober(self, server: LocalServer) -> Prober:
        experiment = self.setting_result.experiment
        return Prober(
            server,
            longest=self.max_model_len,
            output_tokens=experiment.output_tokens,
            turn_tokens=experiment.resolution_for(self.setting_result.arm),
            streams=experiment.streams,
            repeats=experiment.repeats,
            tokens_per_second=experiment.min_tokens_per_second or slowest_prefill(server),
        )

    def __call__(self, server: LocalServer) -> CliffResult:
        """Probes a server that has booted, and returns the trial's result."""
        memory = log_stats.memory_stats(log.tail(server.log))
        estimate = memory.cache_tokens and forecast.max_model_len_for_cache(
            server.spec, self.setting_result.experiment.device, memory.cache_tokens
        )
        prober = self._prober(server)
        engaged_at_boot = engagement_counts(server.receipts())
        engaged = engaged_at_boot

        def send_probe(ceiling: str, tokens: int, timeout_multiplier: int) -> Probe:
            nonlocal engaged
            probe = prober(ceiling, tokens, timeout_multiplier)
            if not probe.was_fatal:
                engaged = engagement_counts(server.receipts())
            return probe

        boot = Probe(BOOT, self.max_model_len, SERVED, estimate=estimate)
        result = self.trial_result(self.run_probes(boot, send_probe), memory)
        result["engaged_at_boot"] = dict(engaged_at_boot)
        result["engaged"] = dict(engaged)
        return result

    def failed_boot_result(self, server: LocalServer) -> CliffResult:
        """Returns the trial's result for a server that did not boot, as its log explains it."""
        text = log.tail(server.log)
        death = crashes.classify_crash(text, booted=False)
        memory = log_stats.memory_stats(text)
        boot = Probe(
            BOOT,
            self.max_model_len,
            death.outcome,
            site=death.site,
            reached=death.reached,
            failed_by=death.failed_by,
            estimate=memory.estimated_max_len,
        )
        return self.trial_result([boot], memory)


def _without_nones(record: Probe | BootMemoryStats) -> dict[str, Any]:
    return {key: value for key, value in asdict(record).items() if value is not None}
