"""Runs the strategy's steps on real servers, until it has an ending."""

import os
import sys
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from tqdm.auto import tqdm

from genesis_lab.errors import InputError
from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.runs.checks.trials import PERPLEXITY, SCORING
from genesis_lab.runs.search import Budget, Progress, Search
from genesis_lab.runs.servers import boots, estimate
from genesis_lab.runs.servers.run import read_trials
from genesis_lab.runs.servers.search import why_no_boot_succeeded
from genesis_lab.server import crashes, gpus
from genesis_lab.server.command import GIB
from genesis_lab.server.spec import Device
from genesis_lab.studies.optimize import budget as budgets
from genesis_lab.studies.optimize import choices, needs, outcomes, preview, workloads
from genesis_lab.studies.optimize.boot_task import BOOT
from genesis_lab.studies.optimize.experiment import OptimizeExperiment
from genesis_lab.studies.optimize.memory import MemoryGate
from genesis_lab.studies.optimize.planning.steps import Ending
from genesis_lab.studies.optimize.planning.strategy import Strategy
from genesis_lab.studies.optimize.report import words
from genesis_lab.studies.optimize.run import JOURNAL_TYPE, Journal, OptimizeRun

# If so many boots fail and none for lack of memory, the install or the model is at fault.
MAX_FAILED_FIRST_BOOTS = 4
MAX_USED_FRACTION = 0.5


def new_journal(experiment: OptimizeExperiment, device: Device) -> Journal:
    needed = needs.resolve(experiment)
    return Journal(
        needed,
        workloads.shared_context(experiment, needed, device),
        workloads.for_purpose(experiment, needed, device),
        choices.build_space(experiment, needed, device),
    )


def _refuse_a_busy_gpu(experiment: OptimizeExperiment) -> None:
    """Beside the user's own server, every boot of the night would run out of memory."""
    visible = gpus.list_visible({**os.environ, **experiment.env})
    for gpu in visible[: experiment.yours.gpu_count]:
        if (used_bytes := gpu.used_bytes()) > MAX_USED_FRACTION * gpu.total_bytes:
            raise InputError(
                f"GPU {gpu.index} has {used_bytes / GIB:.1f} of its {gpu.total_bytes / GIB:.1f} "
                "GiB in use. Stop your own server first."
            )


def _cannot_boot_anything(run: OptimizeRun) -> bool:
    trials = [trial for _, step_trials in run.steps() for trial in step_trials]
    causes = [trial.cause for trial in trials if trial.cause]
    is_hopeless = len(causes) == len(trials) and not any(map(crashes.is_out_of_memory, causes))
    return is_hopeless and len(trials) >= MAX_FAILED_FIRST_BOOTS


class OptimizeSearch(Search[OptimizeExperiment, OptimizeRun]):
    experiment_type = OptimizeExperiment
    unit = "boot"

    def read(
        self, folder: Path, header: Mapping[str, Any], experiment: OptimizeExperiment
    ) -> OptimizeRun:
        try:
            journal = JOURNAL_TYPE.validate_python(header.get("journal"))
        except ValidationError as error:
            raise InputError(
                f"{folder}: its journal is damaged ({error.errors()[0]['msg']})."
            ) from None
        run = OptimizeRun(
            folder,
            experiment,
            header["rig"],
            header["commit"],
            header["created"],
            trials=read_trials(folder, (BOOT, SCORING, PERPLEXITY)),
            revisions=header.get("revisions", {}),
            format=header["format"],
            journal=journal,
        )
        run.check_trials()
        return run

    def check_rig(self, experiment: OptimizeExperiment) -> dict[str, Any]:
        this_rig = boots.checked_rig(experiment)
        if this_rig["device"] == "cuda":
            _refuse_a_busy_gpu(experiment)
        # Needs that cannot be met are refused before the run has a folder.
        new_journal(experiment, this_rig["device"])
        return this_rig

    def start(
        self,
        folder: Path,
        experiment: OptimizeExperiment,
        this_rig: dict[str, Any],
        previous: OptimizeRun | None,
    ) -> OptimizeRun:
        if previous and self.has_results(previous):
            return previous
        return OptimizeRun(
            folder,
            experiment,
            this_rig,
            rig.commit(),
            folders.now(),
            previous.trials if previous else [],
            journal=new_journal(experiment, this_rig["device"]),
        )

    def steps(self, run: OptimizeRun, budget: Budget) -> Generator[Progress, None, None]:
        experiment, journal = run.experiment, run.journal
        gate = MemoryGate(run, run.rig["device"])
        while not journal.ending and not _cannot_boot_anything(run):
            max_boots = budgets.max_boots(experiment, journal, run.trials)
            if jobs := outcomes.pending_jobs(run):
                done = len(run.trials)
                yield Progress(done, max(max_boots, done + 1), words.step_label(run))
                boots.run_together(boots.pin_revisions(jobs[:1], run), run)
                if not outcomes.pending_jobs(run):
                    tqdm.write(words.outcome_line(run, outcomes.outcomes(run)[-1]))
                    # For whoever follows a night's run in a file.
                    sys.stdout.flush()
                continue
            gate.learn()
            decision = Strategy(
                journal.space,
                outcomes.outcomes(run),
                gate.forecast,
                max_boots,
                experiment.confirmation_rounds,
                budgets.check_boots(experiment),
            ).next_step()
            if isinstance(decision, Ending):
                journal.ending = decision
                run.save()
            else:
                run.begin(decision, gate.changes(decision.config))

    def has_results(self, run: OptimizeRun) -> bool:
        return bool(BOOT.ok_in(run.trials))

    def is_finished(self, run: OptimizeRun) -> bool:
        return self.has_results(run) and run.journal.ending is not None

    def preview(self, experiment: OptimizeExperiment, run: OptimizeRun | None) -> list[str]:
        device: Device = "cuda" if estimate.runs_on_a_gpu(experiment) else "cpu"
        if run is None:
            journal = new_journal(experiment, device)
            run = OptimizeRun(Path(), experiment, {}, None, folders.now(), journal=journal)
        return preview.sentences(run, device)

    def why_nothing_measured(self, run: OptimizeRun) -> str | None:
        return None if self.has_results(run) else why_no_boot_succeeded(run.trials)


SEARCH = OptimizeSearch()
