"""A local process tree that cannot outlive its owner."""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from genesis_lab.server import supervisor


class Process:
    """Runs a command under a supervisor, which writes its log and ends it with its owner."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], log: Path) -> None:
        self._supervisor = subprocess.Popen(
            [sys.executable, "-m", supervisor.__name__, str(log), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=env,
            # A session of its own, so that Ctrl-C reaches the owner alone, which then stops it.
            start_new_session=True,
        )
        assert self._supervisor.stdout is not None
        with self._supervisor.stdout as supervisor_output:
            process_group = supervisor_output.readline()
        if not process_group:
            raise OSError(f"could not start {command[0]}")
        self.pid = int(process_group)

    @property
    def exit_status(self) -> int | None:
        """Returns the exit status as a shell reports it, or None while the command runs."""
        status = self._supervisor.poll()
        return None if status is None else supervisor.shell_exit_status(status)

    def tree(self) -> list[psutil.Process]:
        """Returns the command's process and all its descendants, or nothing once it has ended."""
        with contextlib.suppress(psutil.NoSuchProcess):
            leader = psutil.Process(self.pid)
            return [leader, *leader.children(recursive=True)]
        return []

    def stop(self) -> None:
        assert self._supervisor.stdin is not None
        if self._supervisor.stdin.closed:
            return
        self._supervisor.stdin.close()
        if self._supervisor.wait() in (-signal.SIGKILL, 128 + signal.SIGKILL):
            # The supervisor may have been killed before it could clean up.
            supervisor.signal_group(self.pid, signal.SIGKILL)
