"""Takes a tuning run through its shapes: each one's candidates, and then its final."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.errors import InputError
from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.runs.search import Budget, Progress, Search
from genesis_lab.server import gpus
from genesis_lab.studies.tuning import candidates, table_file
from genesis_lab.studies.tuning.evaluator import ShapeEvaluator
from genesis_lab.studies.tuning.experiment import RTX_3090, SHARED_KIB, TuningExperiment
from genesis_lab.studies.tuning.folder import RECORDS_FILE, TuningPass, TuningRun, read_run
from genesis_lab.studies.tuning.plan import Plan, find_kernel, make_plan
from genesis_lab.studies.tuning.workers.benches import Bench


def _candidates_left(run: TuningRun, shape: int) -> int:
    tried = run.tried(shape)
    return candidates.count_remaining(run.plan.space, run.experiment.max_candidates, tried)


def _has_tried_default(run: TuningRun, shape: int) -> bool:
    return any(candidate.is_default for candidate in run.tried(shape))


def _is_shape_finished(run: TuningRun, shape: int) -> bool:
    if run.is_timed:
        return shape in run.finals
    return _has_tried_default(run, shape) and not _candidates_left(run, shape)


def _unfinished_shapes(run: TuningRun) -> list[int]:
    return [shape for shape in range(len(run.plan.shapes)) if not _is_shape_finished(run, shape)]


def is_finished(run: TuningRun) -> bool:
    """Whether every shape has had its final or, without a GPU, has tried all its candidates."""
    return not _unfinished_shapes(run)


def _timing_gpus(experiment: TuningExperiment) -> list[gpus.Gpu]:
    """Returns the one GPU that candidates are timed on, or none if they are only compiled."""
    return [] if experiment.architecture else gpus.list_visible(os.environ)[:1]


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
    num_shapes = len(run.plan.shapes)
    per_shape = min(candidates.space_size(run.plan.space), run.experiment.max_candidates)
    total = num_shapes * per_shape
    left = sum(_candidates_left(run, index) for index in range(num_shapes))
    return Progress(total - left, total, f"shape {shape + 1} of {num_shapes}")


def _next_batch(run: TuningRun, evaluator: ShapeEvaluator, shape: int) -> list[Settings]:
    space = run.plan.space
    method = run.rig["search"]
    batch = candidates.next_batch(space, run.experiment.max_candidates, method, run.tried(shape))
    if _has_tried_default(run, shape):
        return batch
    return candidates.with_default_first(space, batch, evaluator.default_settings())


def _shape_steps(run: TuningRun, evaluator: ShapeEvaluator, shape: int) -> Iterator[Progress]:
    """Finishes one shape. It yields between its steps, which are its candidates and its final."""
    while batch := _next_batch(run, evaluator, shape):
        for _ in evaluator.screen(batch):
            if not _is_shape_finished(run, shape):
                yield _progress(run, shape)
    if run.is_timed:
        evaluator.run_final()
        table_file.write(run)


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
        # A run that was stopped before its first candidate may have recorded a pass.
        (folder / RECORDS_FILE).unlink(missing_ok=True)
        return TuningRun(
            folder,
            experiment,
            rig=this_rig,
            commit=rig.commit(),
            created=folders.now(),
            plan=plan,
            card=_initial_card(experiment, this_rig),
        )

    def steps(self, run: TuningRun, budget: Budget) -> Generator[Progress, None, None]:
        started = folders.now()
        start_time = time.monotonic()
        kernel = find_kernel(run.experiment.kernel)
        other_gpu_users = sum(len(gpu.bytes_by_process()) for gpu in _timing_gpus(run.experiment))
        target_architecture = None if run.is_timed else run.card["architecture"]
        candidates_before = len(run.candidates)
        bench = Bench(run.experiment.timeout_seconds, target_architecture)
        with contextlib.closing(bench):
            if run.is_timed and not run.candidates:
                run.card = dict(bench.worker.set_up("describe_gpu"))
                run.save()
            try:
                for shape in _unfinished_shapes(run):
                    yield _progress(run, shape)
                    yield from _shape_steps(run, ShapeEvaluator(run, kernel, bench, shape), shape)
            finally:
                tuning_pass = TuningPass(
                    started,
                    seconds=round(time.monotonic() - start_time, 1),
                    candidates=len(run.candidates) - candidates_before,
                    other_gpu_users=other_gpu_users,
                    **bench.compilers.build_counts(),
                )
                run.add(tuning_pass)

    def has_results(self, run: TuningRun) -> bool:
        return bool(run.candidates)

    def is_finished(self, run: TuningRun) -> bool:
        return is_finished(run)

    def preview(self, experiment: TuningExperiment, run: TuningRun | None) -> list[str]:
        plan = run.plan if run else _plan(experiment)
        left = 0
        for shape in range(len(plan.shapes)):
            tried = run.tried(shape) if run else []
            left += candidates.count_remaining(plan.space, experiment.max_candidates, tried)
        return [
            f"Kernel: {plan.kernel}, at the shapes of {experiment.model}.",
            f"Shapes: {len(plan.shapes)}. Candidates to try: {left}.",
        ]

    def restore_outputs(self, run: TuningRun) -> None:
        table_file.write(run)

    def why_nothing_measured(self, run: TuningRun) -> str | None:
        causes = [candidate.cause for candidate in run.candidates.values()]
        if not causes:
            return "No candidate was tried."
        if all(causes):
            return f"No candidate passed. The last one's cause: {causes[-1]}"
        return None


SEARCH = TuningSearch()
