"""One boot of a cliff study: probes for as long as the server lives and has something to tell."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from genesis_lab.overlay.receipts import engagement_counts
from genesis_lab.privacy import scrubber
from genesis_lab.server import deaths, log, log_figures
from genesis_lab.server.local import LocalServer
from genesis_lab.studies.cliff import forecast
from genesis_lab.studies.cliff.memory_settings import MemorySettingResult
from genesis_lab.workloads.ceilings import BOOT, SERVED, Probe, Prober

# Prompt tokens a second, below which a probe times out.
SLOWEST_ON_A_GPU, SLOWEST_ON_A_CPU = 100, 10


@dataclass(frozen=True)
class CliffBoot:
    ledge: MemorySettingResult
    max_model_len: int
    # The nearest setting that has an answer.
    neighbour: MemorySettingResult | None

    def _start(self, ceiling: str) -> int | None:
        """The neighbour's answer, unless deaths say where they struck: then one finds the edge."""
        edge = self.neighbour.edges.get(ceiling) if self.neighbour else None
        if edge is None or edge.failure is None or edge.failure.reached is not None:
            return None
        return edge.low

    def next_probe(self, probes: Sequence[Probe]) -> tuple[str, int, int] | None:
        """Returns the ceiling, length and timeout multiplier to try next, safest first."""
        ledge = replace(self.ledge, boots=[*self.ledge.boots, probes])
        if ledge.max_model_len != self.max_model_len or probes[-1].was_fatal:
            return None
        boot, wanted = len(self.ledge.boots), []
        for ceiling, edge in ledge.edges.items():
            start = partial(self._start, ceiling)
            if length := edge.next_length(boot, ledge.experiment.confirm, start):
                is_risky = length > (edge.low or 0) and length != (
                    edge.failure and edge.failure.reached
                )
                wanted.append((is_risky, (ceiling, length, edge.timeout_multiplier(length))))
        return min(wanted, key=lambda pair: pair[0])[1] if wanted else None

    def explore(self, boot: Probe, probe: Callable[[str, int, int], Probe]) -> list[Probe]:
        probes = [boot]
        while wanted := self.next_probe(probes):
            probes.append(probe(*wanted))
        return probes

    def result(self, probes: Sequence[Probe], **more: Any) -> dict[str, Any]:
        scrub = scrubber(os.environ)
        cleaned = (replace(probe, cause=probe.cause and scrub(probe.cause)) for probe in probes)
        place = {"setting": self.ledge.setting, "limit": self.ledge.limit}
        return place | {"probes": list(map(_present, cleaned))} | more

    def __call__(self, server: LocalServer) -> dict[str, Any]:
        experiment, figures = self.ledge.experiment, log_figures.memory_stats(log.tail(server.log))
        size = figures.cache_tokens
        estimate = size and forecast.admitted(server.spec, experiment.device, size)
        slowest = SLOWEST_ON_A_GPU if server.gpus else SLOWEST_ON_A_CPU
        prober = Prober(
            server,
            self.max_model_len,
            experiment.output_tokens,
            experiment.resolution_for(self.ledge.arm),
            experiment.streams,
            experiment.repeats,
            experiment.min_tokens_per_second or slowest,
        )
        counts = engagement_counts(server.receipts())
        at_boot = dict(counts)

        def probe(*wanted: Any) -> Probe:
            nonlocal counts
            if not (found := prober(*wanted)).was_fatal:
                counts = engagement_counts(server.receipts())
            return found

        probes = self.explore(Probe(BOOT, self.max_model_len, SERVED, estimate=estimate), probe)
        receipts = {"engaged_at_boot": at_boot, "engaged": dict(counts)}
        return self.result(probes, figures=_present(figures), **receipts)

    def failed_boot(self, server: LocalServer) -> dict[str, Any]:
        text = log.tail(server.log)
        death, figures = deaths.diagnose(text, booted=False), log_figures.memory_stats(text)
        boot = Probe(BOOT, self.max_model_len, **vars(death), estimate=figures.estimated_max_len)
        return self.result([boot], figures=_present(figures))


def _present(record: Any) -> dict[str, Any]:
    return {key: value for key, value in asdict(record).items() if value is not None}
