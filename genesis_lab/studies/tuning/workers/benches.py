"""The two ways to try a candidate: on a GPU, or by the compiler and the interpreter alone."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.errors import InputError
from genesis_lab.overlay.plugin import PREFIXES
from genesis_lab.studies.tuning.workers.compilers import Compilers
from genesis_lab.studies.tuning.workers.messages import Build, Problem
from genesis_lab.studies.tuning.workers.process import Failure, Worker

SET_UP_SECONDS = 600
# Over two tiles of any size that the interpreter is worth running, and a multiple of none.
INTERPRETED_CONTEXT = 300
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu", "OMP_NUM_THREADS": "1"}


def worker_environment(extra: Mapping[str, str]) -> dict[str, str]:
    dropped = (*PREFIXES, "TRITON_INTERPRET", "PYTHONDONTWRITEBYTECODE")
    return {k: v for k, v in os.environ.items() if not k.startswith(dropped)} | dict(extra)


class KernelWorker:
    """A worker that holds one problem's inputs, and sets them up again after it is restarted."""

    def __init__(self, env: Mapping[str, str], timeout: float, absent: int | None = None) -> None:
        self._worker, self._timeout, self._absent = Worker(worker_environment(env)), timeout, absent
        self._held: Problem | None = None
        self._facts: dict[str, Any] = {}

    def set_up(self, task: str, *args: Any) -> Any:
        """No candidate is to blame if this fails, so the run ends."""
        try:
            return self._worker.call(f"{__package__}.tasks:{task}", *args, timeout=SET_UP_SECONDS)
        except Failure as failure:
            raise InputError(f"the bench could not be set up: {failure}") from None

    def facts(self, problem: Problem) -> dict[str, Any]:
        if self._held != problem or not self._worker.running:
            self._held = None
            self._facts, self._held = self.set_up("prepare", problem, self._absent), problem
        return self._facts

    def call(self, problem: Problem, task: str, *args: Any, slow: bool = False) -> Any:
        self.facts(problem)
        timeout = SET_UP_SECONDS if slow else self._timeout
        return self._worker.call(f"{__package__}.tasks:{task}", *args, timeout=timeout)

    def forget(self) -> None:
        """A wrong candidate may also have written over the inputs."""
        self._held = None

    def close(self) -> None:
        self._worker.close()


class Bench:
    """With an `absent` architecture there is no GPU: it compiles for that one, and interprets."""

    def __init__(self, timeout: float, absent: int | None) -> None:
        self.device = "meta" if absent else "cuda"
        self.compilers = Compilers(worker_environment(NO_GPU), timeout)
        self.station = KernelWorker(NO_GPU if absent else {}, timeout, absent)
        self._interpreter = KernelWorker(NO_GPU | {"TRITON_INTERPRET": "1"}, timeout)
        self._interpreted: dict[str, float] = {}

    def list_builds(self, problem: Problem, settings: Settings) -> list[Build]:
        return list(self.station.call(problem, "list_builds", settings))

    def error(self, problem: Problem, settings: Settings) -> float:
        if self.device == "cuda":
            error = self._checked(self.station, problem, settings)
            # Again on fresh inputs, since another candidate may have spoilt these.
            passed = error <= problem.kernel.tolerance
            return error if passed else self._checked(self.station, problem, settings)
        shape = problem.kernel.miniature(problem.shape)
        context = problem.context and INTERPRETED_CONTEXT
        same = str([shape, *(v for k, v in settings.items() if k not in ("warps", "stages"))])
        if same not in self._interpreted:
            small = replace(problem, shape=shape, context=context, device="cpu")
            self._interpreted[same] = self._checked(self._interpreter, small, settings)
        return self._interpreted[same]

    def _checked(self, station: KernelWorker, problem: Problem, settings: Settings) -> float:
        error: float = station.call(problem, "check", settings)
        if error > problem.kernel.tolerance:
            station.forget()
        return error

    def close(self) -> None:
        for part in (self.station, self._interpreter, self.compilers):
            part.close()
