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

from genesis_lab.privacy import scrubber

MAX_CAUSE = 300


class Failure(Exception):
    """The call raised an error, and the worker lives on."""


class Fault(Failure):
    """The worker died, or lost its GPU context."""


class Hang(Failure):
    """The worker did not answer in time."""


class Worker:
    """Starts at its first call, and again at the call after a fault or a hang."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = {**env, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    @property
    def running(self) -> bool:
        return self._process is not None

    def _start(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                # Ctrl-C reaches the owner alone, so it is never recorded as a candidate's fault.
                start_new_session=True,
            )

    def call(self, function: str, *args: Any, timeout: float) -> Any:
        """`function` is "module:name". Arguments and result are pickled."""
        if self._closed:
            raise Fault("the worker was closed")
        if self._process is None:
            self._start()
        try:
            self._pipe.send((function, args))
            if not self._pipe.poll(timeout):
                self._stop()
                raise Hang(f"no answer in {timeout:g} s")
            state, result = self._pipe.recv()
        except (EOFError, OSError):
            raise Fault(self._tidy(self._stop())) from None
        if state == "ok":
            return result
        if state == "lost":
            self._stop()
        raise (Fault if state == "lost" else Failure)(self._tidy(result))

    def _tidy(self, cause: str) -> str:
        return scrubber(self._env)(cause)[:MAX_CAUSE]

    def _kill(self) -> None:
        if (process := self._process) and process.returncode is None:
            # The whole group, since a compiler has children.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _stop(self) -> str:
        """Returns how it ended, with its last words."""
        self._kill()
        process, self._process = self._process, None
        if process is None:
            return "the worker was closed"
        status = process.wait()
        with self._log, self._pipe:
            self._log.seek(max(self._log.seek(0, os.SEEK_END) - 2000, 0))
            lines = self._log.read().decode(errors="replace").strip().splitlines()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return ": ".join([f"the worker died ({how})", *lines[-1:]])

    def interrupt(self) -> None:
        """From any thread: ends the call in progress, and refuses more."""
        self._closed = True
        self._kill()

    def close(self) -> None:
        self._closed = True
        self._stop()
