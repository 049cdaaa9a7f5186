"""In a worker: the tasks that the tuner calls. `prepare` sets the problem for the others."""

import functools
import statistics
from collections.abc import Sequence
from typing import Any

import torch

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.studies.tuning.workers import builds, checking, timing
from genesis_lab.studies.tuning.workers.messages import Build, Problem

SCREENING_ROUNDS = 5
FINAL_ROUNDS = 15


class _PreparedProblem:
    """A kernel with its seeded inputs and the reference output for the first of them."""

    def __init__(self, problem: Problem) -> None:
        torch.manual_seed(0)
        self.kernel = problem.kernel(problem.shape, problem.context, problem.device)
        if problem.device == "cuda":
            self.inputs = timing.rotating_inputs(self.kernel.draw, self.kernel.bytes_read())
        elif problem.device == "meta":
            # Drawing may launch a kernel too, which nothing here can run.
            with builds.record_builds():
                self.inputs = [self.kernel.draw()]
        else:
            self.inputs = [self.kernel.draw()]
        # A problem on the meta device is only compiled, and never checked.
        self.expected: Any = None
        if problem.device != "meta":
            self.expected = self.kernel.reference(self.inputs[0])
        self.rivals: dict[str, tuple[timing.GraphReplay, list[Any]]] = {}

    def replay(self, settings: Settings) -> timing.GraphReplay:
        return timing.GraphReplay(
            functools.partial(self.kernel.run, settings=settings), self.inputs
        )


_prepared: list[_PreparedProblem] = []


def describe_gpu() -> dict[str, Any]:
    """Returns the GPU's name, architecture, on-chip memory sizes and measured bandwidth."""
    properties = torch.cuda.get_device_properties()
    return {
        "name": properties.name,
        "architecture": 10 * properties.major + properties.minor,
        "shared_bytes": properties.shared_memory_per_block_optin,
        "l2_bytes": properties.L2_cache_size,
        "bytes_per_second": round(timing.copy_bandwidth()),
    }


def prepare(problem: Problem, target_architecture: int | None) -> dict[str, Any]:
    """Draws the problem's inputs. Returns its default settings, bytes read and rivals."""
    if target_architecture:
        builds.set_target_architecture(target_architecture)
    _prepared.clear()
    _prepared.append(_PreparedProblem(problem))
    kernel = _prepared[0].kernel
    return {
        "default": kernel.default(),
        "bytes_read": kernel.bytes_read(),
        "rivals": list(kernel.rivals()),
    }


def list_builds(settings: Settings) -> list[Build]:
    """Returns the Triton builds that these settings need, without compiling them."""
    (prepared,) = _prepared
    with builds.record_builds() as recorded:
        prepared.kernel.run(prepared.inputs[0], settings)
    if prepared.kernel.device == "cuda":
        torch.cuda.synchronize()
    return recorded


def check(settings: Settings) -> float:
    """Runs the kernel once, and returns its worst relative error."""
    (prepared,) = _prepared
    with checking.poisoned_allocations():
        result = prepared.kernel.run(prepared.inputs[0], settings)
    return checking.worst_row_error(result, prepared.expected)


def screen(settings: Settings, cutoff_us: float) -> tuple[float, float]:
    """Returns the median microseconds per call, and the error of a graph replay's output.

    A candidate that is slower than `cutoff_us` is timed only once.
    """
    (prepared,) = _prepared
    torch.cuda.empty_cache()
    replay = prepared.replay(settings)
    (times,) = timing.time_interleaved([replay], rounds=1)
    if times[0] <= cutoff_us:
        (times,) = timing.time_interleaved([replay], SCREENING_ROUNDS)
    return statistics.median(times), checking.worst_row_error(replay.output, prepared.expected)


def add_rival(name: str) -> int:
    """Adds a rival to the final comparison, and returns the bytes that it reads."""
    (prepared,) = _prepared
    rival = prepared.kernel.rivals()[name]()
    inputs = timing.rotating_inputs(rival.draw, rival.bytes_read)
    # The graph only knows the inputs' addresses, so they are kept with it.
    prepared.rivals[name] = timing.GraphReplay(rival.run, inputs), inputs
    return rival.bytes_read


def time_finalists(
    finalists: Sequence[Settings],
) -> tuple[list[list[float]], dict[str, list[float]]]:
    """Returns the microseconds per call in each round, for the finalists and for the rivals."""
    (prepared,) = _prepared
    replays = [prepared.replay(settings) for settings in finalists]
    replays += [replay for replay, _ in prepared.rivals.values()]
    times = timing.time_interleaved(replays, FINAL_ROUNDS)
    rival_times = dict(zip(prepared.rivals, times[len(finalists) :], strict=True))
    return times[: len(finalists)], rival_times
