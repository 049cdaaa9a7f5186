"""Says, before the first boot, what will be searched and how."""

from genesis_lab.runs.servers import estimate
from genesis_lab.server.spec import Device
from genesis_lab.studies.optimize import budget
from genesis_lab.studies.optimize.memory import MemoryGate
from genesis_lab.studies.optimize.planning.space import Config, Space
from genesis_lab.studies.optimize.planning.strategy import confirmation_boots
from genesis_lab.studies.optimize.report import words
from genesis_lab.studies.optimize.run import OptimizeRun

# `fit` is asked about no more configs than this.
MAX_SIZED_CONFIGS = 400


def _sample(space: Space) -> list[Config]:
    if space.size <= MAX_SIZED_CONFIGS:
        return list(space.configs())
    return space.sample(MAX_SIZED_CONFIGS, seed=0)


def _pruning_sentence(run: OptimizeRun, device: Device) -> str:
    space, gate = run.journal.space, MemoryGate(run, device)
    gate.learn()
    sample = _sample(space)
    kept = round(
        space.size * sum(gate.forecast(config).chance > 0 for config in sample) / len(sample)
    )
    about = "" if len(sample) == space.size else "about "
    sentence = (
        f"Configs: {space.size:,}, of which `fit` expects {about}{kept:,} to be worth a boot."
    )
    if not kept:
        sentence += (
            " Unless your config's log corrects it, ask for less context or allow --quality."
        )
    return sentence


def sentences(run: OptimizeRun, device: Device) -> list[str]:
    experiment, journal = run.experiment, run.journal
    if journal.ending:
        return ["Nothing is left to boot."]
    rounds = experiment.confirmation_rounds
    reserved = confirmation_boots(journal.space, rounds, budget.check_boots(experiment))
    in_time = budget.max_boots(experiment, journal, run.trials)
    # The user's config and the simple one are booted however short the time.
    most = max(min(in_time, journal.space.size + 1 + reserved), reserved + 2)
    left = max(most - len(run.trials), 1)
    seconds = budget.seconds_per_boot(experiment, journal, run.trials)
    boots = f"up to {left:,}, of which {min(reserved, left)} confirm the winner in {rounds} rounds"
    lines = [
        *estimate.sentences(experiment, boots, left * seconds, f"at {seconds:.0f} s per boot"),
        words.needs_sentence(run),
        f"Speed is output tokens per second, prefill included, on: {words.workload_names(run)}.",
        "Choices:",
        *(f"  {name}: {levels}" for name, levels in words.offered_levels(run).items()),
        _pruning_sentence(run, device),
    ]
    if not experiment.has_real_output:
        lines.append(
            "The output is made up, so the drafter stays as it is and no answer is checked."
        )
    if in_time < most:
        lines.append("The limit is too low for a search and its confirmation, which will pass it.")
    return lines
