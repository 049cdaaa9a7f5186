"""Tries a candidate in one of two ways: on a GPU, or with the compiler and the interpreter."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.errors import InputError
from genesis_lab.overlay.plugin import PREFIXES
from genesis_lab.studies.tuning.workers.compilers import CompilerPool
from genesis_lab.studies.tuning.workers.messages import Build, Problem
from genesis_lab.studies.tuning.workers.process import Worker, WorkerError

SETUP_TIMEOUT_SECONDS = 600
# Over two tiles of any size that the interpreter is worth running, and a multiple of none.
INTERPRETED_CONTEXT = 300
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu", "OMP_NUM_THREADS": "1"}


def worker_environment(extra: Mapping[str, str]) -> dict[str, str]:
    """Returns our environment plus `extra`, without patch flags or Triton's interpreter."""
    dropped = (*PREFIXES, "TRITON_INTERPRET", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return inherited | dict(extra)


class KernelWorker:
    """A worker that holds one problem's inputs, and sets them up again after it is restarted."""

    def __init__(
        self, env: Mapping[str, str], timeout: float, target_architecture: int | None = None
    ) -> None:
        self._worker = Worker(worker_environment(env))
        self._timeout = timeout
        self._target_architecture = target_architecture
        self._prepared_problem: Problem | None = None
        self._problem_info: dict[str, Any] = {}

    def set_up(self, task: str, *args: object) -> Any:
        """Runs a set-up task. No candidate is to blame if it fails, so the run ends."""
        try:
            return self._worker.call(
                f"{__package__}.tasks:{task}", *args, timeout=SETUP_TIMEOUT_SECONDS
            )
        except WorkerError as failure:
            raise InputError(f"the bench could not be set up: {failure}") from None

    def problem_info(self, problem: Problem) -> dict[str, Any]:
        """Prepares the problem if needed. Returns its default settings, bytes read and rivals."""
        if self._prepared_problem != problem or not self._worker.running:
            self._prepared_problem = None
            self._problem_info = self.set_up("prepare", problem, self._target_architecture)
            self._prepared_problem = problem
        return self._problem_info

    def call(self, problem: Problem, task: str, *args: object, slow: bool = False) -> Any:
        """Calls a function of the module `tasks` on this problem, and returns its result."""
        self.problem_info(problem)
        timeout = SETUP_TIMEOUT_SECONDS if slow else self._timeout
        return self._worker.call(f"{__package__}.tasks:{task}", *args, timeout=timeout)

    def discard_inputs(self) -> None:
        """Makes the next call draw new inputs. A wrong candidate may have overwritten these."""
        self._prepared_problem = None

    def close(self) -> None:
        self._worker.close()


class Bench:
    """The workers that compile, check and time candidates.

    With a `target_architecture` no GPU is used: it compiles for that architecture, and checks in
    Triton's interpreter.
    """

    def __init__(self, timeout: float, target_architecture: int | None) -> None:
        self.device = "meta" if target_architecture else "cuda"
        self.compilers = CompilerPool(worker_environment(NO_GPU), timeout)
        self.worker = KernelWorker(
            NO_GPU if target_architecture else {}, timeout, target_architecture
        )
        self._interpreter = KernelWorker(NO_GPU | {"TRITON_INTERPRET": "1"}, timeout)
        self._interpreted_errors: dict[str, float] = {}

    def list_builds(self, problem: Problem, settings: Settings) -> list[Build]:
        """Returns the Triton builds that a candidate needs."""
        return list(self.worker.call(problem, "list_builds", settings))

    def error(self, problem: Problem, settings: Settings) -> float:
        """Returns a candidate's worst relative error against the kernel's reference."""
        if self.device == "cuda":
            error = self._check_on(self.worker, problem, settings)
            if error <= problem.kernel.tolerance:
                return error
            # Again on fresh inputs, since another candidate may have spoilt these.
            return self._check_on(self.worker, problem, settings)
        shape = problem.kernel.miniature(problem.shape)
        context = INTERPRETED_CONTEXT if problem.context else problem.context
        # The interpreter ignores warps and stages, so one result serves all their values.
        values = [value for knob, value in settings.items() if knob not in ("warps", "stages")]
        cache_key = str([shape, *values])
        if cache_key not in self._interpreted_errors:
            miniature = replace(problem, shape=shape, context=context, device="cpu")
            self._interpreted_errors[cache_key] = self._check_on(
                self._interpreter, miniature, settings
            )
        return self._interpreted_errors[cache_key]

    def _check_on(self, worker: KernelWorker, problem: Problem, settings: Settings) -> float:
        error: float = worker.call(problem, "check", settings)
        if error > problem.kernel.tolerance:
            worker.discard_inputs()
        return error

    def close(self) -> None:
        for part in (self.worker, self._interpreter, self.compilers):
            part.close()
