"""All that is known about one arm at one memory setting."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.cliff.edges import Edge
from genesis_lab.studies.cliff.experiment import CliffExperiment, Setting
from genesis_lab.studies.cliff.trials import CLIFF, CliffResult, is_valid_result, probes_of
from genesis_lab.workloads.ceilings import BOOT, SERVED, Probe

# What limits the prompts that a setting serves.
NO_BOOT = "no boot"
MAX_MODEL_LEN = "max_model_len"
RUN_TIME_FAILURE = "run-time failure"
# One boot's probes, of which the first is the boot itself.
BootProbes = Sequence[Probe]


@dataclass(frozen=True)
class MemorySettingResult:
    experiment: CliffExperiment
    arm: str
    setting: Setting
    # The longest `max_model_len` that is worth trying.
    length_limit: int
    boots: Sequence[BootProbes] = ()
    # The trials that `boots` were read from.
    trials: Sequence[Trial[CliffResult]] = ()

    def _edge(self, ceiling: str, max_length: int, boots: Iterable[tuple[int, BootProbes]]) -> Edge:
        output_tokens = self.experiment.output_tokens
        resolution = self.experiment.resolution_for(self.arm)
        indexed_probes = [
            (index, probe) for index, boot in boots for probe in boot if probe.ceiling == ceiling
        ]
        min_length = resolution
        if ceiling == BOOT:
            min_length += output_tokens
            # A shorter length is tried only when the refusal of the shortest names one.
            estimates = [
                probe.estimate or 0
                for _, probe in indexed_probes
                if probe.failed and probe.tokens <= min_length
            ]
            min_length = min([min_length, *(n for n in estimates if n > output_tokens)])
        if self.experiment.target:
            min_length = max_length
        return Edge(indexed_probes, min(min_length, max_length), max_length, resolution)

    @cached_property
    def boot_edge(self) -> Edge:
        """The edge between the values of `max_model_len` that boot and those that do not."""
        return self._edge(BOOT, self.length_limit, enumerate(self.boots))

    @property
    def max_model_len(self) -> int | None:
        """The longest that boots, once no much longer one is to be expected."""
        edge = self.boot_edge
        if edge.longest_served is None or edge.is_closed:
            return edge.longest_served
        estimate = edge.estimated_max_model_len
        is_near = estimate is not None and estimate - edge.longest_served < edge.resolution
        return edge.longest_served if is_near else None

    @cached_property
    def run_time_edges(self) -> dict[str, Edge]:
        """The other edges, by ceiling. `max_model_len` moves them, so only its boots count."""
        if self.max_model_len is None:
            return {}
        boots = [
            (index, boot)
            for index, boot in enumerate(self.boots)
            if boot[0].tokens == self.max_model_len
        ]
        max_length = self.experiment.target or self.max_model_len - self.experiment.output_tokens
        return {
            ceiling: self._edge(ceiling, max_length, boots)
            for ceiling in self.experiment.run_time_ceilings
        }

    @property
    def all_edges(self) -> dict[str, Edge]:
        return {BOOT: self.boot_edge} | self.run_time_edges

    @property
    def longest_prompt(self) -> int:
        """The longest prompt that every ceiling served, or with none, that `max_model_len` fits."""
        if self.max_model_len is None:
            return 0
        served = (edge.longest_served or 0 for edge in self.run_time_edges.values())
        return min(served, default=self.max_model_len - self.experiment.output_tokens)

    @property
    def limited_by(self) -> str | None:
        """What keeps longer prompts from being served, or None while that is undecided."""
        if not any(boot[0].outcome == SERVED for boot in self.boots):
            return NO_BOOT if self.boot_edge.is_closed else None
        edges = self.run_time_edges.values()
        if any(edge.failure for edge in edges):
            return RUN_TIME_FAILURE
        serves_every_length = all(edge.longest_served == edge.max_length for edge in edges)
        return MAX_MODEL_LEN if self.max_model_len and serves_every_length else None

    @property
    def safe_server(self) -> ServerSpec:
        """The server at this setting, with a `max_model_len` that rejects any fatal prompt."""
        max_model_len = self.max_model_len
        if self.limited_by != MAX_MODEL_LEN:
            max_model_len = self.longest_prompt + self.experiment.output_tokens
        return self.experiment.server_at(self.arm, self.setting, max_model_len)

    @property
    def representative_trial(self) -> Trial[CliffResult]:
        """The last boot at the `max_model_len` that was probed, or else the last of all."""
        probed = [t for t in self.trials if probes_of(t)[0].tokens == self.max_model_len]
        return (probed or self.trials)[-1]


def setting_results(
    experiment: CliffExperiment, trials: Sequence[Trial]
) -> list[MemorySettingResult]:
    """Returns a result per setting that has been tried, by arm and from the least memory up."""
    grouped: dict[tuple[str, Setting], list[Trial[CliffResult]]] = {}
    for trial in filter(is_valid_result, CLIFF.all_in(trials)):
        grouped.setdefault((trial.arm, trial.result["setting"]), []).append(trial)
    results = [
        MemorySettingResult(
            experiment,
            arm,
            setting,
            length_limit=group[0].result["limit"],
            boots=[probes_of(trial) for trial in group],
            trials=group,
        )
        for (arm, setting), group in grouped.items()
    ]
    return in_order(results, arms=list(experiment.servers))


def in_order(results: Iterable[MemorySettingResult], arms: list[str]) -> list[MemorySettingResult]:
    """Returns the results by arm, and then from the least memory up."""
    return sorted(results, key=lambda result: (arms.index(result.arm), result.setting or 0))


def best(results: Sequence[MemorySettingResult]) -> MemorySettingResult | None:
    """Returns the result with the longest prompts, if any serves a prompt.

    Of equals it is the middle one, which is furthest from a failure on either side.
    """
    longest = max((result.longest_prompt for result in results), default=0)
    equals = [result for result in results if result.longest_prompt == longest]
    return equals[(len(equals) - 1) // 2] if longest else None


def best_per_arm(results: Sequence[MemorySettingResult]) -> list[MemorySettingResult]:
    """Returns the best result of each arm that serves a prompt."""
    arms = dict.fromkeys(result.arm for result in results)
    winners = (best([result for result in results if result.arm == arm]) for arm in arms)
    return [winner for winner in winners if winner]
