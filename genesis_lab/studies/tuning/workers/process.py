"""A worker process, as its owner sees it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

from genesis_lab.privacy import make_scrubber

MAX_CAUSE_CHARACTERS = 300


class WorkerError(Exception):
    """The call raised an error, and the worker lives on."""


class WorkerCrash(WorkerError):
    """The worker died, or lost its GPU context."""


class WorkerTimeout(WorkerError):
    """The worker did not answer in time."""


class Worker:
    """A process that starts at its first call, and restarts after a fault or a hang."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = {**env, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    @property
    def running(self) -> bool:
        return self._process is not None

    def _start(self) -> None:
        self._pipe, worker_end = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with worker_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(worker_end.fileno())],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[worker_end.fileno()],
                # Ctrl-C reaches the owner alone, so it is never recorded as a candidate's fault.
                start_new_session=True,
            )

    def call(self, function: str, *args: object, timeout: float) -> Any:
        """Calls `function`, given as "module:name". Its arguments and result are pickled."""
        if self._closed:
            raise WorkerCrash("the worker was closed")
        if self._process is None:
            self._start()
        try:
            self._pipe.send((function, args))
            if not self._pipe.poll(timeout):
                self._stop()
                raise WorkerTimeout(f"no answer in {timeout:g} s")
            state, result = self._pipe.recv()
        except (EOFError, OSError):
            raise WorkerCrash(self._scrub_cause(self._stop())) from None
        if state == "ok":
            return result
        if state == "lost":
            self._stop()
            raise WorkerCrash(self._scrub_cause(result))
        raise WorkerError(self._scrub_cause(result))

    def _scrub_cause(self, cause: str) -> str:
        return make_scrubber(self._env)(cause)[:MAX_CAUSE_CHARACTERS]

    def _kill(self) -> None:
        process = self._process
        if process and process.returncode is None:
            # The whole group, since a compiler has children.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _stop(self) -> str:
        """Ends the process, and returns how it ended, with the last line of its output."""
        self._kill()
        process = self._process
        self._process = None
        if process is None:
            return "the worker was closed"
        status = process.wait()
        with self._log, self._pipe:
            log_bytes = self._log.seek(0, os.SEEK_END)
            self._log.seek(max(log_bytes - 2000, 0))
            lines = self._log.read().decode(errors="replace").strip().splitlines()
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return ": ".join([f"the worker died ({ending})", *lines[-1:]])

    def interrupt(self) -> None:
        """Ends the call in progress and refuses further ones. Any thread may call it."""
        self._closed = True
        self._kill()

    def close(self) -> None:
        self._closed = True
        self._stop()
