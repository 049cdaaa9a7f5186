"""In a worker: what the tuner asks of a kernel. `prepare` chooses the problem for the others."""

import functools
import statistics
from collections.abc import Sequence
from typing import Any

import torch

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.studies.tuning.workers import builds, checking, timing
from genesis_lab.studies.tuning.workers.messages import Build, Problem

SCREENING_ROUNDS, FINAL_ROUNDS = 5, 15


class _Prepared:
    def __init__(self, problem: Problem) -> None:
        torch.manual_seed(0)
        self.kernel = kernel = problem.kernel(problem.shape, problem.context, problem.device)
        on_gpu = problem.device == "cuda"
        self.inputs = (
            timing.rotation(kernel.draw, kernel.bytes_read()) if on_gpu else [kernel.draw()]
        )
        self.expected = None if problem.device == "meta" else kernel.reference(self.inputs[0])
        self.rivals: dict[str, tuple[timing.Replay, list[Any]]] = {}

    def replay(self, settings: Settings) -> timing.Replay:
        return timing.Replay(functools.partial(self.kernel.run, settings=settings), self.inputs)


_prepared: list[_Prepared] = []


def describe_gpu() -> dict[str, Any]:
    card = torch.cuda.get_device_properties()
    return {
        "name": card.name,
        "architecture": 10 * card.major + card.minor,
        "shared_bytes": card.shared_memory_per_block_optin,
        "l2_bytes": card.L2_cache_size,
        "bytes_per_second": round(timing.copy_bandwidth()),
    }


def prepare(problem: Problem, absent_architecture: int | None) -> dict[str, Any]:
    if absent_architecture:
        builds.pretend(absent_architecture)
    _prepared.clear()
    _prepared.append(_Prepared(problem))
    kernel = _prepared[0].kernel
    return {
        "default": kernel.default(),
        "bytes_read": kernel.bytes_read(),
        "rivals": list(kernel.rivals()),
    }


def list_builds(settings: Settings) -> list[Build]:
    (work,) = _prepared
    with builds.listed() as found:
        work.kernel.run(work.inputs[0], settings)
    if work.kernel.device == "cuda":
        torch.cuda.synchronize()
    return found


def check(settings: Settings) -> float:
    (work,) = _prepared
    with checking.poisoned_allocations():
        result = work.kernel.run(work.inputs[0], settings)
    return checking.worst_row_error(result, work.expected)


def screen(settings: Settings, hopeless_us: float) -> tuple[float, float]:
    """Microseconds a call, and the error of a replay. A hopeless candidate gets one replay."""
    (work,) = _prepared
    torch.cuda.empty_cache()
    replay = work.replay(settings)
    (times,) = timing.interleaved([replay], 1)
    if times[0] <= hopeless_us:
        (times,) = timing.interleaved([replay], SCREENING_ROUNDS)
    return statistics.median(times), checking.worst_row_error(replay.output, work.expected)


def add_rival(name: str) -> int:
    """Enters it in the next race, and returns the bytes that it reads."""
    (work,) = _prepared
    rival = work.kernel.rivals()[name]()
    inputs = timing.rotation(rival.draw, rival.bytes_read)
    # The graph only knows the inputs' addresses, so they are kept with it.
    work.rivals[name] = timing.Replay(rival.run, inputs), inputs
    return rival.bytes_read


def race(finalists: Sequence[Settings]) -> tuple[list[list[float]], dict[str, list[float]]]:
    """The times of each finalist, and of each rival that was added."""
    (work,) = _prepared
    replays = [*map(work.replay, finalists), *(replay for replay, _ in work.rivals.values())]
    times = timing.interleaved(replays, FINAL_ROUNDS)
    return times[: len(finalists)], dict(zip(work.rivals, times[len(finalists) :], strict=True))
