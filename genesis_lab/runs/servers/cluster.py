"""Runs a study's rounds on a Ray cluster. A round is one task, so it stays on one set of GPUs."""

import os
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.runs.search import Budget, Progress
from genesis_lab.runs.servers import boots
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.runs.servers.search import ServerSearch
from genesis_lab.runs.servers.trial import Trial

RETRIES = 3
# What a node must share with the driver. Its GPUs and its CPU may differ.
SHARED_RIG_KEYS = ("libraries", "code", "inputs")


@dataclass(frozen=True)
class _RoundInFlight:
    jobs: Sequence[Job]
    started: float


def driver_rig(experiment: ServerExperiment) -> dict[str, Any]:
    """Describes the driver, which needs no GPU and no model. Each node checks itself."""
    return rig.describe("cpu", []) | {"inputs": experiment.input_digests() or None}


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


def _round_resources(experiment: ServerExperiment, ray: Any) -> tuple[dict[str, float], int]:
    """Returns Ray's resources for one round, and how many rounds fit at once."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    has_gpus = any("GPU" in node for node in nodes)
    resources: dict[str, float]
    if experiment.device == "cuda" or (experiment.device == "auto" and has_gpus):
        gpu_count = max(server.gpu_count for server in experiment.servers.values())
        resources = {"num_gpus": gpu_count, "num_cpus": 0}
        capacity = sum(node.get("GPU", 0) // gpu_count for node in nodes)
    else:
        # On a CPU a round takes a whole node, or two would slow each other.
        cores = [node["CPU"] for node in nodes if node.get("CPU")]
        resources = {"num_cpus": min(cores, default=1)}
        capacity = len(cores)
    if not capacity:
        raise InputError("no node of the Ray cluster has what one round needs.")
    return resources, int(capacity)


def _run_round_on_node(
    jobs: Sequence[Job], experiment: ServerExperiment, driver: dict[str, Any], side_by_side: bool
) -> list[tuple[Trial, str]] | str:
    """Returns each trial with its log, or why this node cannot run them."""
    import ray

    try:
        node_rig = boots.checked_rig(experiment)
    except InputError as error:
        return str(error)
    changes = folders.differences(
        {key: driver.get(key) for key in SHARED_RIG_KEYS},
        {key: node_rig.get(key) for key in SHARED_RIG_KEYS},
    )
    if changes:
        return f"it differs from this machine: {'; '.join(changes[:3])}."
    node = {"node": ray.get_runtime_context().get_node_id()[:12], "rig": node_rig}
    with tempfile.TemporaryDirectory() as scratch:
        run = ServerRun(Path(scratch), experiment, node_rig, None, folders.now())
        run.save()
        for group in [jobs] if side_by_side else [[job] for job in jobs]:
            boots.run_together(group, run)
        return [
            (
                replace(trial, result=trial.result | node),
                Path(scratch, "trials", f"{trial.id}.log").read_text(errors="replace"),
            )
            for trial in run.trials
        ]


def _collect_round(ray: Any, handle: Any, jobs: Sequence[Job], run: ServerRun[Any]) -> list[Trial]:
    """Records a finished round's trials and logs in the run, and returns the trials."""
    try:
        outcome = ray.get(handle)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
        outcome = f"its round was lost {RETRIES + 1} times."
    if isinstance(outcome, str):
        raise InputError(f"a Ray node could not run a round: {outcome} Finished trials are kept.")
    for job, (trial, log_text) in zip(jobs, outcome, strict=True):
        log = run.new_log(job.label)
        log.write_text(log_text)
        run.add(replace(trial, id=log.stem))
    return run.trials[-len(jobs) :]


def steps(
    search: ServerSearch[Any],
    run: ServerRun[Any],
    budget: Budget,
    next_rounds: Callable[[Any, Sequence[Trial]], Sequence[Sequence[Job]]],
    side_by_side: bool,
) -> Generator[Progress, None, None]:
    """Keeps the cluster full of rounds. Ray runs a lost round again, whole, on another node."""
    ray = _connect()
    experiment = run.experiment
    resources, capacity = _round_resources(experiment, ray)
    task = ray.remote(max_retries=RETRIES, **resources)(_run_round_on_node)
    # A failed boot of a round is not tried again: it could not be on that round's GPUs.
    trials = [
        trial
        for trial in run.trials
        if search.is_valid_result(experiment, trial) or trial.round is not None
    ]
    if search.why_stopped(experiment, trials):
        # The cause may have been mended since.
        trials = search.valid_trials(run)
    in_flight: dict[Any, _RoundInFlight] = {}
    round_seconds = 0.0
    try:
        while True:
            busy_rounds = {flight.jobs[0].round for flight in in_flight.values()}
            if budget.has_room_for(round_seconds) and not search.why_stopped(experiment, trials):
                for jobs in next_rounds(experiment, trials):
                    if len(in_flight) < capacity and jobs[0].round not in busy_rounds:
                        pinned = boots.pin_revisions(jobs, run)
                        handle = task.remote(pinned, experiment, run.rig, side_by_side)
                        in_flight[handle] = _RoundInFlight(jobs, time.monotonic())
            if not in_flight:
                return
            total = len(trials) + search.boots_left(experiment, trials)
            yield Progress(len(trials), total, can_stop=False)
            (handle,), _ = ray.wait(list(in_flight))
            finished = in_flight.pop(handle)
            round_seconds = time.monotonic() - finished.started
            trials += _collect_round(ray, handle, finished.jobs, run)
    finally:
        for handle in in_flight:
            ray.cancel(handle, force=True)
