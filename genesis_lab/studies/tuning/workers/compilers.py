"""A pool of workers that compile in parallel, each build once."""

import os
import queue
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import psutil

from genesis_lab.studies.tuning.workers.messages import Build, Resources
from genesis_lab.studies.tuning.workers.process import Worker

MAX_WORKERS = 32
# One that imports a kernel of vLLM's, with ptxas beside it.
WORKER_BYTES = 3 * 2**29
IMPORT_SECONDS = 600


class Compilers:
    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        room = psutil.virtual_memory().available // WORKER_BYTES
        count = max(min(len(os.sched_getaffinity(0)), room, MAX_WORKERS), 1)
        self._workers = [Worker(env) for _ in range(count)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads, self._timeout = ThreadPoolExecutor(count), timeout
        self._futures: dict[Build, Future[Resources]] = {}

    def submit(self, build: Build) -> Future[Resources]:
        if build not in self._futures:
            self._futures[build] = self._threads.submit(self._compile, build)
        return self._futures[build]

    def _compile(self, build: Build) -> Resources:
        worker, module = self._idle.get(), f"{__package__}.builds"
        try:
            worker.call(f"{module}:load", build, timeout=IMPORT_SECONDS)
            built: Resources = worker.call(f"{module}:compile_build", build, timeout=self._timeout)
            return built
        finally:
            self._idle.put(worker)

    def tally(self) -> dict[str, int]:
        done = [f for f in self._futures.values() if f.done() and not f.cancelled()]
        cached = sum(not future.exception() and future.result().was_cached for future in done)
        return {"compilers": len(self._workers), "builds": len(done), "cached_builds": cached}

    def close(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()
