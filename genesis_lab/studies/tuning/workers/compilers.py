"""A pool of workers that compile in parallel, each build once."""

import os
import queue
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import psutil

from genesis_lab.studies.tuning.workers.messages import Build, Resources
from genesis_lab.studies.tuning.workers.process import Worker

MAX_WORKERS = 32
# The RAM of a worker that imports a kernel of vLLM's, with ptxas beside it.
WORKER_BYTES = 3 * 2**29
IMPORT_TIMEOUT_SECONDS = 600


class CompilerPool:
    """Has one worker per core, as far as the available RAM allows."""

    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        workers_in_ram = psutil.virtual_memory().available // WORKER_BYTES
        num_workers = max(min(len(os.sched_getaffinity(0)), workers_in_ram, MAX_WORKERS), 1)
        self._workers = [Worker(env) for _ in range(num_workers)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(num_workers)
        self._timeout = timeout
        self._futures: dict[Build, Future[Resources]] = {}

    def submit(self, build: Build) -> Future[Resources]:
        """Queues the build, unless it has been queued before, and returns its future."""
        if build not in self._futures:
            self._futures[build] = self._threads.submit(self._compile, build)
        return self._futures[build]

    def _compile(self, build: Build) -> Resources:
        worker = self._idle.get()
        module = f"{__package__}.builds"
        try:
            worker.call(f"{module}:load", build, timeout=IMPORT_TIMEOUT_SECONDS)
            resources: Resources = worker.call(
                f"{module}:compile_build", build, timeout=self._timeout
            )
            return resources
        finally:
            self._idle.put(worker)

    def build_counts(self) -> dict[str, int]:
        """Counts the workers, the finished builds, and those that Triton had cached."""
        done = [
            future for future in self._futures.values() if future.done() and not future.cancelled()
        ]
        cached = sum(not future.exception() and future.result().was_cached for future in done)
        return {"compilers": len(self._workers), "builds": len(done), "cached_builds": cached}

    def close(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()
