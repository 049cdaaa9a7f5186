"""Finds each ceiling at each memory setting, then tries settings between those that differ."""

import itertools
from collections.abc import Iterator, Sequence

from genesis_lab.runs.servers import boot_failures, real_use
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.search import ServerSearch
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import models, options
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.cliff import forecast
from genesis_lab.studies.cliff import memory_settings as known
from genesis_lab.studies.cliff.cliff_boot import CliffBoot
from genesis_lab.studies.cliff.experiment import CliffExperiment, Setting
from genesis_lab.studies.cliff.memory_settings import ADMISSION, DEATH, KIND, MemorySettingResult
from genesis_lab.workloads.ceilings import BOOT, SERVED, Probe

is_valid_result = known.is_valid_result
# Settings nearer than this share of their size are not told apart.
FINEST_SHARE = 0.008


def _limit(experiment: CliffExperiment, arm: str) -> int:
    asked = options.whole_number(experiment.servers[arm].engine, "max_model_len")
    needed = experiment.target and experiment.target + experiment.output_tokens
    return asked or needed or models.full_context(experiment.model)


def _forecast(ledge: MemorySettingResult) -> int | None:
    spec = ledge.experiment.server_at(ledge.arm, ledge.setting, None)
    return forecast.longest_boot(spec, ledge.experiment.device, ledge.limit)


def _first_length(ledge: MemorySettingResult, neighbour: MemorySettingResult | None) -> int | None:
    """The forecast, corrected by its error at the neighbour; or else the neighbour's answer."""
    expected, beside = _forecast(ledge), neighbour and neighbour.max_model_len
    if expected is None or not (neighbour and beside):
        return beside if expected is None else max(expected, 1)  # type: ignore[return-value]
    return max(expected + beside - (_forecast(neighbour) or beside), 1)


def _visit(ledge: MemorySettingResult, others: Sequence[MemorySettingResult]) -> CliffBoot | None:
    """The setting's next boot, if it needs one."""
    experiment, length = ledge.experiment, None
    if len(ledge.boots) >= experiment.max_boots:
        return None
    answered = (other for other in others if other.max_model_len and other.setting != ledge.setting)
    neighbour = min(
        answered, key=lambda o: abs((o.setting or 0) - (ledge.setting or 0)), default=None
    )
    if BOOT in experiment.ceilings or ledge.max_model_len is None:
        length = ledge.admission.next_length(
            len(ledge.boots),
            experiment.confirm and BOOT in experiment.ceilings,
            lambda: _first_length(ledge, neighbour),
        )
    if length:
        return CliffBoot(ledge, length, neighbour)
    if ledge.max_model_len is None:
        return None
    again = CliffBoot(ledge, ledge.max_model_len, neighbour)
    return again if again.next_probe([Probe(BOOT, ledge.max_model_len, SERVED)]) else None


def _between(experiment: CliffExperiment, tried: Sequence[MemorySettingResult]) -> Setting:
    """The longest prompt lies where admission gives way to death. Nothing is taken as monotone."""
    if [ledge.setting for ledge in tried] == [None]:
        (only,) = tried
        if not (experiment.target and only.experiment.run_time_ceilings) or only.longest:
            return None
        # The least cache that admits the target leaves the most for everything else.
        return forecast.least_cache_gib(experiment.servers[only.arm], experiment.device, only.limit)
    gaps = []
    placed = sorted((ledge.setting, ledge.ends_in) for ledge in tried if ledge.setting)
    for (less, below), (more, above) in itertools.pairwise(placed):
        differ = below and above and below != above
        if (
            differ
            and (experiment.target or DEATH in (below, above))
            and more - less > FINEST_SHARE * more
        ):
            gaps.append((more - less, float(f"{(less + more) / 2:.4g}")))
    return max(gaps)[1] if gaps else None


def _visits(experiment: CliffExperiment, trials: Sequence[Trial]) -> Iterator[CliffBoot]:
    found = known.setting_results(experiment, trials)
    given_up = {
        (t.arm, t.result["setting"]) for t in trials if t.kind == KIND and not is_valid_result(t)
    }
    for arm in experiment.servers:
        own = {ledge.setting: ledge for ledge in found if ledge.arm == arm}
        settings, is_done = list(experiment.settings), True
        for setting in settings:
            if (arm, setting) not in given_up:
                ledge = own.get(setting) or MemorySettingResult(
                    experiment, arm, setting, _limit(experiment, arm), []
                )
                if visit := _visit(ledge, list(own.values())):
                    is_done = False
                    yield visit
            may_refine = len(settings) < len(experiment.settings) + experiment.refine
            if is_done and may_refine and setting == settings[-1]:
                between = _between(experiment, [own[s] for s in settings if s in own])
                settings += [between] if between and between not in settings else []


def best_server(ledge: MemorySettingResult) -> ServerSpec:
    """Where a longer prompt would be fatal, `max_model_len` has it turned away instead."""
    length = ledge.longest + ledge.experiment.output_tokens
    is_whole = ledge.ends_in == ADMISSION
    return ledge.experiment.server_at(
        ledge.arm, ledge.setting, ledge.max_model_len if is_whole else length
    )


def _last_jobs(experiment: CliffExperiment, trials: Sequence[Trial]) -> list[Job]:
    each = known.best_of_each_arm(known.setting_results(experiment, trials))
    return real_use.jobs(experiment, {ledge.arm: best_server(ledge) for ledge in each}, trials)


def next_jobs(experiment: CliffExperiment, trials: Sequence[Trial]) -> list[Job]:
    if (visit := next(_visits(experiment, trials), None)) is None:
        return _last_jobs(experiment, trials)[:1]
    ledge = visit.ledge
    server = experiment.server_at(ledge.arm, ledge.setting, visit.max_model_len)
    return [Job(KIND, ledge.arm, None, server, visit, visit.failed_boot)]


def why_stopped(experiment: CliffExperiment, trials: Sequence[Trial]) -> str | None:
    """The first arm stands for the baseline."""
    return boot_failures.why_stopped(trials, next(iter(experiment.servers)))


def boots_left(experiment: CliffExperiment, trials: Sequence[Trial]) -> int:
    """A guess: a search cannot know."""
    usual = (1 + experiment.confirm) * (1 + (BOOT in experiment.ceilings and not experiment.target))
    visits = _visits(experiment, trials)
    searching = sum(max(usual - len(visit.ledge.boots), 1) for visit in visits)
    return searching + len(_last_jobs(experiment, trials))


class CliffSearch(ServerSearch[CliffExperiment]):
    experiment_type = CliffExperiment
    trial_kinds = (real_use.REAL_USE,)

    def next_jobs(self, experiment: CliffExperiment, trials: Sequence[Trial]) -> list[Job]:
        return next_jobs(experiment, trials)

    def boots_left(self, experiment: CliffExperiment, trials: Sequence[Trial]) -> int:
        return boots_left(experiment, trials)

    def is_valid_result(self, experiment: CliffExperiment, trial: Trial) -> bool:
        return is_valid_result(trial)

    def why_stopped(self, experiment: CliffExperiment, trials: Sequence[Trial]) -> str | None:
        return why_stopped(experiment, trials)


SEARCH = CliffSearch()
