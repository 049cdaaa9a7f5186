"""Starts or resumes a tuning run."""

import contextlib
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from genesis_lab.catalogue.kernel import Kernel
from genesis_lab.errors import InputError
from genesis_lab.privacy import scrubber
from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.server import gpus
from genesis_lab.studies.tuning import plan as plans
from genesis_lab.studies.tuning import search
from genesis_lab.studies.tuning.experiment import RTX_3090, SHARED_KIB, TuningExperiment
from genesis_lab.studies.tuning.folder import Sitting, TuningRun, open_run
from genesis_lab.studies.tuning.trials import Trials
from genesis_lab.studies.tuning.workers.benches import Bench

# Keys that do not change what a trial is.
FREE_KEYS = ("title", "timeout_seconds")


def candidates_left(run: TuningRun, shape: int) -> int:
    tried = run.tried(shape)
    return search.remaining(run.plan.space, run.experiment["max_candidates"], tried)


def is_finished(run: TuningRun) -> bool:
    shapes = range(len(run.plan.shapes))
    if run.is_timed:
        return len(run.finals) == len(shapes)
    return not any(candidates_left(run, shape) for shape in shapes)


def execute(
    experiment: TuningExperiment, folder: Path, budget_minutes: float | None = None
) -> TuningRun:
    started, clock = folders.now(), time.monotonic()
    keys = experiment.model_dump(mode="json") | {"model": scrubber(os.environ)(experiment.model)}
    # A finished run tries nothing, so it opens on any machine.
    if folders.exists(folder) and is_finished(run := _reopen(folder, keys)):
        return run
    kernel = plans.find_kernel(experiment.kernel)
    plan = plans.make(kernel, experiment)
    cards = [] if experiment.architecture else gpus.visible(os.environ)[:1]
    if not cards and not kernel.is_triton:
        raise InputError(f"{kernel.name} is not a Triton kernel: only a GPU can try it.")
    absent = None if cards else experiment.architecture or RTX_3090
    others = len(cards[0].bytes_by_process()) if cards else 0
    here = rig.describe("cuda" if cards else "cpu", cards)
    here["search"] = search.method(plan.space, experiment.max_candidates, bool(cards))

    with (
        folders.locked(folder),
        contextlib.closing(Bench(experiment.timeout_seconds, absent)) as bench,
    ):
        if folders.exists(folder) and (run := _reopen(folder, keys)).candidates:
            folders.refuse(folder, "another rig or other code", folders.differences(run.rig, here))
            folders.refuse(
                folder, "other shapes", folders.differences(*map(asdict, (run.plan, plan)))
            )
        else:
            run = TuningRun(folder, keys, plan, here, _card(bench, absent), rig.commit(), started)
        run.save()
        before = len(run.candidates)
        try:
            _fill(run, kernel, bench, clock + 60 * (budget_minutes or float("inf")))
        finally:
            seconds, tried = round(time.monotonic() - clock, 1), len(run.candidates) - before
            run.add(
                Sitting(started, seconds, tried, **bench.compilers.tally(), other_gpu_users=others)
            )
    return run


def _card(bench: Bench, absent: int | None) -> dict[str, Any]:
    if absent:
        return {"name": None, "architecture": absent, "shared_bytes": 1024 * SHARED_KIB[absent]}
    return dict(bench.station.set_up("describe_gpu"))


def _reopen(folder: Path, keys: dict[str, Any]) -> TuningRun:
    run = open_run(folder)
    free = {key: keys[key] for key in FREE_KEYS}
    if run.candidates:
        folders.refuse(
            folder, "another experiment", folders.differences(run.experiment | free, keys)
        )
    run.experiment = keys
    return run


def _fill(run: TuningRun, kernel: type[Kernel], bench: Bench, deadline: float) -> None:
    plan, limit = run.plan, run.experiment["max_candidates"]
    shapes = range(len(plan.shapes))
    total = len(shapes) * min(search.size(plan.space), limit)
    left = sum(candidates_left(run, shape) for shape in shapes)
    with tqdm(initial=total - left, total=total, unit="candidate", smoothing=0) as bar:
        for shape in shapes:
            trials = Trials(run, kernel, bench, shape)
            bar.set_description(f"shape {shape + 1} of {len(shapes)}")
            while batch := search.next_batch(
                plan.space, limit, run.rig["search"], run.tried(shape)
            ):
                if not any(candidate.is_default for candidate in run.tried(shape)):
                    default = trials.default()
                    others = [settings for settings in batch if settings != default]
                    room = len(batch) - search.inside(plan.space, default)
                    batch = [default, *others[:room]]
                for candidate in trials.screen(batch):
                    bar.update(search.inside(plan.space, candidate.settings))
                    if time.monotonic() > deadline:
                        bar.write("Out of time. Run it again to go on.")
                        return
            if run.is_timed:
                trials.final()
