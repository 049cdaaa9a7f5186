"""Judges what a step recorded: each check passed, failed, or could not be made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from genesis_lab.report import real_use_results
from genesis_lab.report.real_use_results import PASSED, SERVED, WRONG_ANSWER
from genesis_lab.runs.checks import output_check, references
from genesis_lab.runs.checks.trials import PERPLEXITY
from genesis_lab.runs.servers.real_use import FAILED, SKIPPED, ProbeResult
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import crashes
from genesis_lab.stats.perplexity import perplexity_increase
from genesis_lab.studies.optimize import jobs
from genesis_lab.studies.optimize.boot_task import (
    IMAGE_PROBE,
    TOOL_PROBE,
    BootResult,
    FullContext,
)
from genesis_lab.studies.optimize.experiment import YOURS
from genesis_lab.studies.optimize.planning.space import Config
from genesis_lab.studies.optimize.planning.steps import FaultKind, Stage, Step
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.workloads import ceilings, self_check
from genesis_lab.workloads.results import ScoredText

NOT_CHECKED = "not checked"
# The names of the checks that a winner has.
OUTPUT, COST, FULL_CONTEXT, TOOL_CALL, SOAK = (
    "output",
    "perplexity",
    "full context",
    "tool call",
    "soak",
)
# Exact kernels that round otherwise have moved a small model's perplexity by nearly this much.
ROUNDING_INCREASE = 0.005


@dataclass(frozen=True)
class Check:
    name: str
    # PASSED, FAILED or NOT_CHECKED.
    result: str
    detail: str
    fault: FaultKind | None = None


class Increase(NamedTuple):
    """A relative rise in perplexity, with its interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:+.2%} ({self.low:+.2%} to {self.high:+.2%})"


def _death(name: str, cause: str) -> Check:
    kind = FaultKind.MEMORY if crashes.is_out_of_memory(cause) else FaultKind.CRASH
    return Check(name, FAILED, cause, kind)


def _why_output_is_made_up(run: OptimizeRun) -> str:
    return "dummy weights" if run.experiment.yours.dummy_weights else "synthetic acceptance"


def _own_result(run: OptimizeRun) -> BootResult | None:
    return next((trial.result for trial in jobs.timed_boots(run, YOURS)), None)


def _increase(text: ScoredText | None, baseline: ScoredText | None) -> Increase | None:
    if not (text and baseline and text["digest"] == baseline["digest"]):
        return None
    return Increase(*perplexity_increase(text["blocks"], baseline["blocks"]))


def quick_increase(run: OptimizeRun, result: BootResult) -> Increase | None:
    """Returns the rise over the user's own config on one passage, as a search boot scored it."""
    own = _own_result(run)
    return _increase(result.get("passage"), own.get("passage") if own else None)


def _is_clearly_too_costly(run: OptimizeRun, increase: Increase) -> bool:
    return increase.low > run.experiment.quality / 100 + ROUNDING_INCREASE


def _quick_checks(run: OptimizeRun, result: BootResult) -> Iterator[Check]:
    if (agreement := result.get("agreement", 1)) < self_check.MIN_AGREEMENT:
        detail = f"its prefill agrees with only {agreement:.0%} of the tokens that it decoded"
        yield Check(OUTPUT, FAILED, detail, FaultKind.WRONG)
    increase = quick_increase(run, result)
    if increase and _is_clearly_too_costly(run, increase):
        yield Check(COST, FAILED, f"{increase} on one passage", FaultKind.QUALITY)


def _full_context(probe: FullContext) -> Check:
    tokens = f"{probe['tokens']:,} tokens"
    if probe["outcome"] == ceilings.SERVED:
        detail = f"{tokens}, the first token after {probe['first_token_seconds']:.1f} s"
        return Check(FULL_CONTEXT, PASSED, detail)
    cause = probe["cause"] or probe["outcome"]
    if probe["outcome"] == ceilings.REJECTED:
        return Check(FULL_CONTEXT, FAILED, f"it refuses {tokens}: {cause}", FaultKind.SHORT)
    return _death(FULL_CONTEXT, f"it did not serve {tokens}: {cause}")


def _probe(run: OptimizeRun, probe: ProbeResult) -> Check:
    """A wrong answer is held against a config only if the user's own gives the right one."""
    name = TOOL_CALL if probe["name"] == TOOL_PROBE else probe["name"]
    result, detail = real_use_results.judge_probe(probe)
    if probe["outcome"] == FAILED:
        return _death(name, detail)
    if result == SKIPPED and probe["name"] == IMAGE_PROBE and "switched off" in detail:
        return Check(name, FAILED, detail, FaultKind.SHORT)
    if not run.experiment.has_real_output:
        return Check(name, NOT_CHECKED, _why_output_is_made_up(run))
    if result == SERVED:
        return Check(name, NOT_CHECKED, "the config has no tool parser")
    if result not in (WRONG_ANSWER, FAILED):
        return Check(name, PASSED if result == PASSED else NOT_CHECKED, detail)
    own = _own_result(run)
    own_probes = own["real_use"]["probes"] if own else []
    if any(other["name"] == probe["name"] and other.get("is_right") for other in own_probes):
        return Check(name, FAILED, "it answers wrongly, and your config rightly", FaultKind.WRONG)
    return Check(name, NOT_CHECKED, "it answers wrongly, but your config does no better")


def _proof(run: OptimizeRun, result: BootResult) -> Iterator[Check]:
    yield _full_context(result["full_context"])
    used = result["real_use"]
    at_once = int(used["asked"].get("max_num_seqs") or run.journal.needs.requests_at_once)
    if at_once < run.journal.needs.requests_at_once:
        yield Check("requests at once", FAILED, f"its max_num_seqs is {at_once}", FaultKind.SHORT)
    yield from (_probe(run, probe) for probe in used["probes"])
    if "soak" not in used:
        yield Check(SOAK, NOT_CHECKED, "none was asked for")
        return
    judgement = real_use_results.judge_soak(used["soak"])
    yield _death(SOAK, judgement.detail) if judgement.result == FAILED else Check(SOAK, *judgement)


def _unchecked(name: str, trials: Sequence[Trial]) -> Check:
    """On real weights, what cannot be checked cannot win."""
    causes = [f"{trial.arm} failed: {trial.cause}" for trial in trials if trial.cause]
    return Check(name, FAILED, causes[-1] if causes else "nothing was scored", FaultKind.UNCHECKED)


def _output(run: OptimizeRun, config: Config, trials: Sequence[Trial]) -> Check:
    name, experiment = run.name_of(config), jobs.as_ablation(run, config)
    if why := references.why_unchecked(experiment, name):
        return Check(OUTPUT, NOT_CHECKED, why)
    checked = output_check.check_arms(experiment, [*jobs.timed_boots(run, name), *trials]).get(name)
    if checked is None:
        return _unchecked(OUTPUT, trials)
    overall = checked.overall
    detail = f"stock agrees with {overall.agreement:.1%} of {overall.tokens:,} tokens"
    if distance := overall.distance:
        detail += f", at a distance of {distance.arm:.4f} nats with a limit of {distance.limit:.4f}"
    if checked.is_wrong:
        return Check(OUTPUT, FAILED, detail, FaultKind.WRONG)
    return Check(OUTPUT, PASSED, detail)


def _cost(run: OptimizeRun, config: Config, trials: Sequence[Trial]) -> Check:
    if not run.experiment.has_real_output:
        return Check(COST, NOT_CHECKED, _why_output_is_made_up(run))
    texts = {trial.arm: trial.result["texts"][0] for trial in PERPLEXITY.ok_in(trials)}
    baseline = jobs.perplexity_baseline(run)
    increase = _increase(texts.get(run.name_of(config)), texts.get(baseline))
    if increase is None:
        return _unchecked(COST, trials)
    other = "your config" if baseline == YOURS else "stock with an uncompressed cache"
    detail = f"{increase} over {other}, where you allow {run.experiment.quality:g}%"
    is_over = run.journal.space.is_lossy(config) and increase.value > run.experiment.quality / 100
    if is_over or _is_clearly_too_costly(run, increase):
        return Check(COST, FAILED, detail, FaultKind.QUALITY)
    return Check(COST, PASSED, detail)


def of_step(run: OptimizeRun, step: Step, trials: Sequence[Trial]) -> list[Check]:
    """Returns the checks of a step that has had all of its boots."""
    if step.stage is Stage.OUTPUT:
        return [_output(run, step.config, trials)]
    if step.stage is Stage.PERPLEXITY:
        return [_cost(run, step.config, trials)]
    (trial,) = trials
    if not trial.ok:
        return [_death("boot", trial.cause or "")]
    proof = _proof(run, trial.result) if step.is_proof else ()
    return [*_quick_checks(run, trial.result), *proof]
