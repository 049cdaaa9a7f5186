"""How configs, needs and steps are named, in the terminal and in the report."""

from genesis_lab.report.literal import single_line
from genesis_lab.server import options
from genesis_lab.studies.optimize.planning.space import Config
from genesis_lab.studies.optimize.planning.steps import Outcome, Stage, Step
from genesis_lab.studies.optimize.run import OptimizeRun

MAX_CAUSE_LENGTH = 160
_STAGE_NAMES = {Stage.OUTPUT: "output check", Stage.PERPLEXITY: "perplexity"}


def shortened(cause: str) -> str:
    cause = " ".join(cause.split())
    return cause if len(cause) <= MAX_CAUSE_LENGTH else f"{cause[: MAX_CAUSE_LENGTH - 3]}..."


def changed_choices(run: OptimizeRun, config: Config) -> str:
    changed = run.journal.space.changed_levels(config)
    return ", ".join(f"{name}={level.label}" for name, level in changed.items()) or "-"


def changes(run: OptimizeRun, config: Config) -> list[str]:
    """Returns what differs from the user's launch, as flags and variables."""
    own, other = run.experiment.yours, run.server_of(config)
    phrases = []
    for name in {**own.variables, **other.variables}:
        if (text := other.variables.get(name)) != own.variables.get(name):
            phrases.append(f"{name}={text}" if text else f"no {name}")
    for name in {**own.engine, **other.engine}:
        if name not in other.engine:
            phrases.append(f"no {options.flag_name(name)}")
        elif other.engine[name] != own.engine.get(name):
            phrases += options.to_flags({name: other.engine[name]})
    return phrases


def needs_sentence(run: OptimizeRun) -> str:
    quality = run.experiment.quality
    allowance = f"Perplexity may rise by {quality:g}%" if quality else "No quality is given up"
    return f"Needs: {run.journal.needs}. {allowance}."


def workload_names(run: OptimizeRun) -> str:
    return "; ".join(workload.name for workload in run.journal.workloads)


def offered_levels(run: OptimizeRun) -> dict[str, str]:
    """Returns each choice's levels as text. The user's own and the lossy ones are marked."""
    texts = {}
    for choice in run.journal.space.choices:
        labels = []
        for index in choice.offered:
            level = choice.levels[index]
            is_marked = index == 0 and level.label != "yours"
            mark = " (yours)" if is_marked else " (lossy)" if level.is_lossy else ""
            labels.append(level.label + mark)
        texts[choice.name] = ", ".join(labels)
    return texts


def _label(run: OptimizeRun, step: Step) -> str:
    name = run.name_of(step.config)
    stage = f"round {step.round}" if step.round else _STAGE_NAMES.get(step.stage)
    return f"{name}, {stage}" if stage else name


def step_label(run: OptimizeRun) -> str:
    return _label(run, run.journal.entries[-1].step)


def outcome_line(run: OptimizeRun, outcome: Outcome) -> str:
    step, fault = outcome.step, outcome.fault
    is_new = step.stage is Stage.SEARCH and any(step.config)
    choices = f" ({changed_choices(run, step.config)})" if is_new else ""
    parts = [f"{outcome.speed:,.1f} tok/s"] if outcome.speed else []
    if fault:
        parts.append(f"{fault.kind}: {shortened(fault.detail)}")
    return single_line(f"{_label(run, step)}{choices}: {', '.join(parts) or 'passed'}")
