"""Runs the user's own scoring command, which is told where the server is."""

import math
import os
import shlex
import tempfile
import time
from pathlib import Path

from genesis_lab.server import log
from genesis_lab.server.client import ServerError
from genesis_lab.server.process import Process


def score(command: str, url: str, model: str, timeout: float) -> float:
    """Runs the command, and returns the last word that it prints as a number.

    No shell reads the command, and nothing that it starts outlives it.
    """
    server_variables = {
        "OPENAI_BASE_URL": f"{url}/v1",
        "GENESIS_LAB_URL": url,
        "GENESIS_LAB_MODEL": model,
    }
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        deadline = time.monotonic() + timeout
        try:
            process = Process(shlex.split(command), os.environ | server_variables, output)
        except OSError as error:
            raise ServerError(f"score_command: {error}") from None
        try:
            while (status := process.exit_status) is None:
                if time.monotonic() > deadline:
                    raise ServerError(f"score_command did not end in {timeout:g} s")
                time.sleep(0.1)
        finally:
            process.stop()
        lines = log.tail(output).strip().splitlines()
    last_line = lines[-1] if lines else ""
    try:
        if status == 0 and math.isfinite(value := float(last_line.split()[-1])):
            return value
    except (ValueError, IndexError):
        pass
    raise ServerError(
        f"score_command ended with status {status} and no number: {last_line[:200]!r}"
    )
