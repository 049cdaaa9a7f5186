"""Runs a study's rounds on a Ray cluster. A round is one task, so it stays on one set of GPUs."""

import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from genesis_lab.errors import InputError
from genesis_lab.runs import boots
from genesis_lab.runs import folder as folders
from genesis_lab.runs.boots import Job
from genesis_lab.runs.folder import Run, Trial
from genesis_lab.studies.ablation.experiment import AblationExperiment

RETRIES = 3
# What a node must share with the driver. Its GPUs and its CPU may differ.
SHARED = ("libraries", "code", "inputs")


def _connect() -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("`ray: true` needs Ray: pip install 'genesis-lab[ray]'.") from None
    if not ray.is_initialized():
        try:
            ray.init(os.environ.get("RAY_ADDRESS") or "auto", log_to_driver=False)
        except ConnectionError as error:
            raise InputError(
                f"no Ray cluster answers. Start one, or set RAY_ADDRESS: {error}"
            ) from None
    return ray


def _needs(experiment: AblationExperiment, ray: Any) -> tuple[dict[str, float], int]:
    """What one round takes, and how many rounds fit at once."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if experiment.device == "cuda" or (
        experiment.device == "auto" and any("GPU" in n for n in nodes)
    ):
        count = max(server.gpu_count for server in experiment.servers.values())
        needs, room = (
            {"num_gpus": count, "num_cpus": 0},
            sum(n.get("GPU", 0) // count for n in nodes),
        )
    else:
        # On a CPU a round takes a whole node, or two would slow each other.
        cores = [node["CPU"] for node in nodes if node.get("CPU")]
        needs, room = {"num_cpus": min(cores, default=1)}, len(cores)
    if not room:
        raise InputError("no node of the Ray cluster has what one round needs.")
    return needs, int(room)  # type: ignore[return-value]


def _on_a_node(
    jobs: Sequence[Job], experiment: AblationExperiment, driver: dict[str, Any]
) -> list[tuple[Trial, str]] | str:
    """Each trial with its log, or why this node cannot run them."""
    import ray

    try:
        here = boots.checked_rig(experiment)
    except InputError as error:
        return str(error)
    shared = ({key: rig.get(key) for key in SHARED} for rig in (driver, here))
    if changes := folders.differences(*shared):
        return f"it differs from this machine: {'; '.join(changes[:3])}."
    node = {"node": ray.get_runtime_context().get_node_id()[:12], "rig": here}
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(Path(scratch), experiment, here, None, folders.now())
        run.save()
        for together in [jobs] if experiment.side_by_side else [[job] for job in jobs]:
            boots.run_together(together, run)
        logs = (
            Path(scratch, "trials", f"{t.id}.log").read_text(errors="replace") for t in run.trials
        )
        return [
            (replace(t, result=t.result | node), log)
            for t, log in zip(run.trials, logs, strict=True)
        ]


def fill(study: Any, run: Run, deadline: float) -> None:
    """Ray runs a lost round again, whole, on another node."""
    ray, experiment = _connect(), run.experiment
    needs, room = _needs(experiment, ray)
    task = ray.remote(max_retries=RETRIES, **needs)(_on_a_node)
    # A failed boot of a round is not tried again: it could not be on that round's GPUs.
    trials = [t for t in run.trials if study.is_valid_result(t) or t.round is not None]
    if study.why_stopped(experiment, trials):
        # The cause may have been mended since.
        trials = list(filter(study.is_valid_result, trials))
    running: dict[Any, Sequence[Job]] = {}
    last_took, started = 0.0, {}
    try:
        with tqdm(initial=len(trials), unit="boot", smoothing=0) as bar:
            while True:
                bar.total = len(trials) + study.boots_left(experiment, trials)
                busy = {jobs[0].round for jobs in running.values()}
                for jobs in study.next_rounds(experiment, trials):
                    in_time = time.monotonic() + last_took <= deadline
                    may_start = in_time and not study.why_stopped(experiment, trials)
                    if may_start and len(running) < room and jobs[0].round not in busy:
                        handle = task.remote(boots.pin_revisions(jobs, run), experiment, run.rig)
                        running[handle], started[handle] = jobs, time.monotonic()
                if not running:
                    return
                (handle,), _ = ray.wait(list(running))
                jobs, last_took = running.pop(handle), time.monotonic() - started[handle]
                for job, (trial, text) in zip(jobs, _result(ray, handle), strict=True):
                    log = run.new_log(job.label)
                    log.write_text(text)
                    run.add(replace(trial, id=log.stem))
                    trials.append(run.trials[-1])
                    bar.update()
    finally:
        for handle in running:
            ray.cancel(handle, force=True)


def _result(ray: Any, handle: Any) -> Any:
    try:
        found = ray.get(handle)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
        found = f"its round was lost {RETRIES + 1} times."
    if isinstance(found, str):
        raise InputError(f"a Ray node could not run a round: {found} Finished trials are kept.")
    return found
