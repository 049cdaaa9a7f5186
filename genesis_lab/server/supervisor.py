"""Runs a command, keeps its log, and ends its whole process group when the owner goes away.

    python -m genesis_lab.server.supervisor LOG COMMAND...

The owner holds this process's standard input open. However the owner ends, even by `kill -9`,
the kernel closes that pipe. Prints the command's process group, and exits as the command did.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

from genesis_lab.privacy import make_scrubber

GRACE_SECONDS = 10
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


def signal_group(group: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal_number)


def shell_exit_status(status: int) -> int:
    """Returns a return code as a shell reports it: a signal gives 128 plus its number."""
    return status if status >= 0 else 128 - status


def _copy_to_log(output: IO[bytes], log: IO[bytes]) -> None:
    """Copies the output to the log, without colours, secrets or personal paths."""
    scrub = make_scrubber(os.environ)
    for line in output:
        # Go on reading on a full disk, or the command would block on its pipe.
        with contextlib.suppress(OSError):
            log.write(scrub(_COLOUR.sub(b"", line).decode(errors="replace")).encode())


def supervise(log_path: Path, command: list[str]) -> int:
    """Runs the command until it ends or the owner goes away, and returns its exit status."""
    should_stop = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: should_stop.set())
    log = log_path.open("ab", buffering=0)
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    )
    # Not in the thread below: a command that ends at once could be over before it runs.
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{child.pid}\n".encode())

    def wait_for_owner() -> None:
        os.read(sys.stdin.fileno(), 1)
        should_stop.set()

    log_thread = threading.Thread(target=_copy_to_log, args=(child.stdout, log), daemon=True)
    log_thread.start()
    threading.Thread(target=wait_for_owner, daemon=True).start()
    while child.poll() is None and not should_stop.wait(0.1):
        pass
    signal_group(child.pid, signal.SIGTERM)
    # The log ends when the last process of the group has closed it.
    log_thread.join(GRACE_SECONDS)
    signal_group(child.pid, signal.SIGKILL)
    log_thread.join(GRACE_SECONDS)
    return shell_exit_status(child.wait())


if __name__ == "__main__":
    # A dying Ray worker kills its direct children, so the work is done one generation down.
    if worker := os.fork():
        os._exit(shell_exit_status(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])))
    os._exit(supervise(Path(sys.argv[1]), sys.argv[2:]))
