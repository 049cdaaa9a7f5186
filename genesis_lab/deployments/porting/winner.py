"""The arm to export: the one that is named, or the one that a run found best."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from genesis_lab.errors import InputError
from genesis_lab.files import read_json
from genesis_lab.findings import Finding, listing
from genesis_lab.runs import any_setup, folder, loader
from genesis_lab.runs.arms import ServerExperiment
from genesis_lab.server import options
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.cliff import memory_settings, search
from genesis_lab.studies.cliff.experiment import CliffExperiment

MAX_HEADER_BYTES = 2**22
_MADE_UP = {"rejection_sample_method": None, "synthetic_acceptance_length": None}
_MADE_UP |= {"synthetic_acceptance_rates": None}


@dataclass(frozen=True)
class Winner:
    experiment: ServerExperiment
    arm: str
    spec: ServerSpec
    findings: list[Finding]

    @property
    def decided(self) -> set[str]:
        """The options that the experiment says anything about, be it to remove them."""
        arms = self.experiment.all_arms.values()
        return {*self.spec.engine, *self.experiment.engine, *(n for a in arms for n in a.engine)}


def _of_an_ablation(run: folder.Run, named: str | None) -> Winner:
    # It loads pandas and SciPy, which takes seconds.
    from genesis_lab.deployments.porting import fastest_arm

    arm, findings = fastest_arm.choose(run, named)
    spec = replace(run.experiment.servers[arm], commits=run.revisions)
    return Winner(run.experiment, arm, spec, findings)


def _of_a_cliff(run: folder.Run[CliffExperiment], named: str | None) -> Winner:
    arm = named and run.experiment.arm_named(named)
    each = memory_settings.best_of_each_arm(
        memory_settings.setting_results(run.experiment, run.trials)
    )
    # Of equals the later arm, which in an import is the recommended one.
    own = [found for found in reversed(each) if not arm or found.arm == arm]
    if not own:
        raise InputError(f"{arm or 'no arm'} has {'no' if arm else 'a'} setting that serves.")
    best = max(own, key=lambda found: found.longest)
    note = f"The arm is {best.arm}, at the setting that takes prompts of {best.longest:,} tokens."
    spec = replace(search.best_server(best), commits=run.revisions)
    return Winner(run.experiment, best.arm, spec, [Finding("note", note)])


def _of_a_run(path: Path, arm: str | None) -> Winner:
    if not folder.exists(path):
        raise InputError("it holds no run: it has no run.json.")
    header = read_json(path / "run.json", MAX_HEADER_BYTES)
    keys = header.get("experiment") if isinstance(header, dict) else None
    study = loader.study_of(keys) if isinstance(keys, dict) else "ablation"
    if study == "tuning":
        raise InputError("a tuning run has no arms. Its result is your tuning table.")
    if study == "cliff":
        return _of_a_cliff(folder.open_as(CliffExperiment, path), arm)
    return _of_an_ablation(folder.open_run(path), arm)


def _for_real(winner: Winner) -> Winner:
    """Random weights and made-up acceptance are for measuring, and would serve nonsense."""
    spec, findings = winner.spec, list(winner.findings)
    if spec.url:
        raise InputError(f"the arm {winner.arm!r} is a running server, whose settings are unknown.")
    changes = {"load_format": None} if spec.dummy_weights else {}
    engine = options.merged(spec.engine, changes)
    if spec.synthetic_acceptance:
        engine = options.merged(engine, {"speculative_config": _MADE_UP})
    stand_ins = {
        "dummy weights": spec.dummy_weights,
        "synthetic acceptance": spec.synthetic_acceptance,
        "an emulated card": spec.card_gib,
        "a 3090's choice of kernels": spec.consumer_kernels,
    }
    if used := [name for name, is_used in stand_ins.items() if is_used]:
        message = f"The experiment has {listing(used)}, and the export has not."
        findings.append(Finding("warning", message, "Check the server: genesis-lab verify URL"))
    return replace(winner, spec=replace(spec, engine=engine), findings=findings)


def choose(source: str, arm: str | None) -> Winner:
    if os.path.isdir(source):  # noqa: PTH112
        try:
            return _for_real(_of_a_run(Path(source), arm))
        except InputError as error:
            raise InputError(f"{source}: {str(error).removeprefix(f'{source}: ')}") from None
    experiment = any_setup.load(source)
    arm = experiment.arm_named(arm)
    note = Finding("note", f"The arm is {arm}, as the experiment has it. No run was read.")
    return _for_real(Winner(experiment, arm, experiment.servers[arm], [note]))
