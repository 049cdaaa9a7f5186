"""All that is known about one arm at one memory setting."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import deaths
from genesis_lab.studies.cliff.edges import Edge
from genesis_lab.studies.cliff.experiment import CliffExperiment, Setting
from genesis_lab.workloads.ceilings import BOOT, SERVED, Probe

KIND = "cliff"
# What ends the lengths that a setting serves.
NO_BOOT, ADMISSION, DEATH = "no boot", "admission", "death"
Boot = Sequence[Probe]


def probes_of(trial: Trial) -> list[Probe]:
    """The first is the boot itself."""
    return [Probe(**probe) for probe in trial.result["probes"]]


def is_valid_result(trial: Trial) -> bool:
    """A boot that failed for lack of memory is a result. One that failed otherwise is not."""
    if trial.ok or trial.kind != KIND:
        return trial.ok
    return probes_of(trial)[0].outcome in (deaths.REFUSED, deaths.OOM_AT_BOOT)


@dataclass(frozen=True)
class MemorySettingResult:
    experiment: CliffExperiment
    arm: str
    setting: Setting
    # The longest `max_model_len` that is worth trying.
    limit: int
    boots: Sequence[Boot]

    def _edge(self, ceiling: str, limit: int, boots: Sequence[tuple[int, Boot]]) -> Edge:
        experiment, resolution = self.experiment, self.experiment.resolution_for(self.arm)
        seen = [(n, probe) for n, boot in boots for probe in boot if probe.ceiling == ceiling]
        shortest = resolution
        if ceiling == BOOT:
            shortest += experiment.output_tokens
            # Shorter ones are tried only when the refusal of the shortest names one.
            named = [p.estimate or 0 for _, p in seen if p.failed and p.tokens <= shortest]
            shortest = min([shortest, *(n for n in named if n > experiment.output_tokens)])
        return Edge(seen, limit if experiment.target else min(shortest, limit), limit, resolution)

    @cached_property
    def admission(self) -> Edge:
        return self._edge(BOOT, self.limit, list(enumerate(self.boots)))

    @property
    def max_model_len(self) -> int | None:
        """The longest that boots, once no much longer one is to be expected."""
        edge = self.admission
        if edge.low is None or edge.is_closed:
            return edge.low
        is_near = edge.expected is not None and edge.expected - edge.low < edge.resolution
        return edge.low if is_near else None

    @cached_property
    def edges(self) -> dict[str, Edge]:
        """Of the ceilings at run time. `max_model_len` moves them, so only its boots count."""
        if (length := self.max_model_len) is None:
            return {}
        experiment = self.experiment
        own = [(n, b) for n, b in enumerate(self.boots) if b[0].tokens == length]
        limit = experiment.target or length - experiment.output_tokens
        return {name: self._edge(name, limit, own) for name in experiment.run_time_ceilings}

    @property
    def longest(self) -> int:
        """The longest prompt that every ceiling served, or with none, that a boot admitted."""
        if self.max_model_len is None:
            return 0
        admitted = self.max_model_len - self.experiment.output_tokens
        return min((edge.low or 0 for edge in self.edges.values()), default=admitted)

    @property
    def ends_in(self) -> str | None:
        """None while that is undecided."""
        if not any(boot[0].outcome == SERVED for boot in self.boots):
            return NO_BOOT if self.admission.is_closed else None
        if any(edge.failure for edge in self.edges.values()):
            return DEATH
        is_whole = all(edge.low == edge.limit for edge in self.edges.values())
        return ADMISSION if self.max_model_len and is_whole else None


def setting_results(
    experiment: CliffExperiment, trials: Sequence[Trial]
) -> list[MemorySettingResult]:
    """Of the settings that have been tried, by arm and then from the least memory up."""
    found: dict[tuple[str, Setting], list[Trial]] = {}
    for trial in trials:
        if trial.kind == KIND and is_valid_result(trial):
            found.setdefault((trial.arm, trial.result["setting"]), []).append(trial)
    arms = list(experiment.servers)
    return [
        MemorySettingResult(experiment, *key, own[0].result["limit"], list(map(probes_of, own)))
        for key, own in sorted(found.items(), key=lambda i: (arms.index(i[0][0]), i[0][1] or 0))
    ]


def best_of_each_arm(found: Sequence[MemorySettingResult]) -> list[MemorySettingResult]:
    arms = dict.fromkeys(ledge.arm for ledge in found)
    return list(
        filter(None, (best([ledge for ledge in found if ledge.arm == arm]) for arm in arms))
    )


def best(candidates: Sequence[MemorySettingResult]) -> MemorySettingResult | None:
    """The longest prompts. Of equals, the middle one, which is furthest from either failure."""
    longest = max((ledge.longest for ledge in candidates), default=0)
    equals = [ledge for ledge in candidates if ledge.longest == longest]
    return equals[(len(equals) - 1) // 2] if longest else None
