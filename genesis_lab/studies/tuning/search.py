"""Takes a tuning run through its shapes: each one's candidates, and then its final."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.runs.search import Budget, Progress, Search
from genesis_lab.server import gpus
from genesis_lab.studies.tuning import candidates
from genesis_lab.studies.tuning.evaluator import ShapeEvaluator
from genesis_lab.studies.tuning.experiment import RTX_3090, SHARED_KIB, TuningExperiment
from genesis_lab.studies.tuning.folder import TuningPass, TuningRun, read_run
from genesis_lab.studies.tuning.plan import Plan, find_kernel, make_plan
from genesis_lab.studies.tuning.workers.benches import Bench


def candidates_left(run: TuningRun, shape: int) -> int:
    tried = run.tried(shape)
    return candidates.count_remaining(run.plan.space, run.experiment.max_candidates, tried)


def is_finished(run: TuningRun) -> bool:
    shapes = range(len(run.plan.shapes))
    if run.is_timed:
        return len(run.finals) == len(shapes)
    return not any(candidates_left(run, shape) for shape in shapes)


def _timing_gpus(experiment: TuningExperiment) -> list[gpus.Gpu]:
    """Returns the one GPU that candidates are timed on, or none if they are only compiled."""
    return [] if experiment.architecture else gpus.visible(os.environ)[:1]


def _plan(experiment: TuningExperiment) -> Plan:
    return make_plan(find_kernel(experiment.kernel), experiment)


def _initial_card(experiment: TuningExperiment, this_rig: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a new run's card. A real GPU has only its name until a worker has described it."""
    if this_rig["gpus"]:
        return {"name": this_rig["gpus"][0]}
    architecture = experiment.architecture or RTX_3090
    shared_bytes = 1024 * SHARED_KIB[architecture]
    return {"name": None, "architecture": architecture, "shared_bytes": shared_bytes}


def _progress(run: TuningRun, shape: int) -> Progress:
    plan = run.plan
    total = len(plan.shapes) * min(candidates.space_size(plan.space), run.experiment.max_candidates)
    left = sum(candidates_left(run, index) for index in range(len(plan.shapes)))
    return Progress(total - left, total, f"shape {shape + 1} of {len(plan.shapes)}")


def _shape_steps(run: TuningRun, evaluator: ShapeEvaluator, shape: int) -> Iterator[Progress]:
    space = run.plan.space
    limit = run.experiment.max_candidates
    while batch := candidates.next_batch(space, limit, run.rig["search"], run.tried(shape)):
        if not any(candidate.is_default for candidate in run.tried(shape)):
            batch = candidates.with_default_first(space, batch, evaluator.default_settings())
        for _ in evaluator.screen(batch):
            yield _progress(run, shape)
    if run.is_timed:
        evaluator.run_final()


class TuningSearch(Search[TuningExperiment, TuningRun]):
    experiment_type = TuningExperiment
    unit = "candidate"

    def read(
        self, folder: Path, header: Mapping[str, Any], experiment: TuningExperiment
    ) -> TuningRun:
        return read_run(folder, header, experiment)

    def check_rig(self, experiment: TuningExperiment) -> dict[str, Any]:
        kernel = find_kernel(experiment.kernel)
        plan = make_plan(kernel, experiment)
        timing_gpus = _timing_gpus(experiment)
        if not timing_gpus and not kernel.is_triton:
            raise InputError(f"{kernel.name} is not a Triton kernel: only a GPU can try it.")
        method = candidates.choose_method(plan.space, experiment.max_candidates, bool(timing_gpus))
        return rig.describe("cuda" if timing_gpus else "cpu", timing_gpus) | {"search": method}

    def start(
        self,
        folder: Path,
        experiment: TuningExperiment,
        this_rig: dict[str, Any],
        previous: TuningRun | None,
    ) -> TuningRun:
        plan = _plan(experiment)
        if previous:
            changes = folders.differences(asdict(previous.plan), asdict(plan))
            folders.refuse_if_different(folder, "other shapes", changes)
            return previous
        card = _initial_card(experiment, this_rig)
        return TuningRun(folder, experiment, this_rig, rig.commit(), folders.now(), plan, card)

    def steps(self, run: TuningRun, budget: Budget) -> Generator[Progress, None, None]:
        started = folders.now()
        start_time = time.monotonic()
        kernel = find_kernel(run.experiment.kernel)
        other_gpu_users = sum(len(gpu.bytes_by_process()) for gpu in _timing_gpus(run.experiment))
        target_architecture = None if run.is_timed else run.card["architecture"]
        candidates_before = len(run.candidates)
        yield _progress(run, 0)
        with contextlib.closing(
            Bench(run.experiment.timeout_seconds, target_architecture)
        ) as bench:
            if run.is_timed and not run.candidates:
                run.card = dict(bench.station.set_up("describe_gpu"))
                run.save()
            try:
                for shape in range(len(run.plan.shapes)):
                    yield from _shape_steps(run, ShapeEvaluator(run, kernel, bench, shape), shape)
            finally:
                run.add(
                    TuningPass(
                        started,
                        seconds=round(time.monotonic() - start_time, 1),
                        candidates=len(run.candidates) - candidates_before,
                        other_gpu_users=other_gpu_users,
                        **bench.compilers.tally(),
                    )
                )

    def has_results(self, run: TuningRun) -> bool:
        return bool(run.candidates)

    def is_finished(self, run: TuningRun) -> bool:
        return is_finished(run)

    def preview(self, experiment: TuningExperiment, run: TuningRun | None) -> list[str]:
        plan = run.plan if run else _plan(experiment)
        shapes = range(len(plan.shapes))
        left = sum(
            candidates.count_remaining(
                plan.space, experiment.max_candidates, run.tried(s) if run else []
            )
            for s in shapes
        )
        return [
            f"Kernel: {plan.kernel}, at the shapes of {experiment.model}.",
            f"Shapes: {len(shapes)}. Candidates to try: {left}.",
        ]

    def why_nothing_measured(self, run: TuningRun) -> str | None:
        causes = [candidate.cause for candidate in run.candidates.values()]
        if not all(causes):
            return None
        return "No candidate ran." + (f" The last one said: {causes[-1]}" if causes else "")


SEARCH = TuningSearch()
