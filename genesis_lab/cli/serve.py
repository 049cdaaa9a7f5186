"""`genesis-lab serve`."""

import contextlib
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Annotated, TextIO

import typer

from genesis_lab.cli.arguments import ExperimentSource
from genesis_lab.errors import InputError


def _copy_log_to_stderr(log: TextIO, done: threading.Event) -> None:
    while not done.wait(0.2):
        sys.stderr.write(log.read())
    sys.stderr.write(log.read())


def serve(
    experiment: ExperimentSource,
    arm: Annotated[str | None, typer.Option(help="The arm to serve; the last by default.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="A free one by default.")] = 0,
) -> None:
    """Start the server that an experiment describes, on loopback, until Ctrl-C."""
    raise typer.Exit(_serve_until_stopped(experiment, arm, port))


def _serve_until_stopped(source: str, arm: str | None, port: int) -> int:
    """Returns the exit status: 0 after Ctrl-C, and 1 if the server fails."""
    from genesis_lab.server.client import ServerError
    from genesis_lab.server.launch import server_class
    from genesis_lab.server.local import choose_device
    from genesis_lab.server.log import exit_cause
    from genesis_lab.studies import registry

    experiment = registry.load_server_experiment(source)
    arm = experiment.arm_named(arm)
    spec = experiment.servers[arm]
    if spec.url:
        raise InputError(f"the arm {arm!r} is a server that is already running, at {spec.url}.")
    device = choose_device(experiment.device, spec)
    experiment.check_for(device)
    try:
        with contextlib.ExitStack() as stack:
            log = stack.enter_context(tempfile.NamedTemporaryFile("r", errors="replace"))
            done = threading.Event()
            copier = threading.Thread(target=_copy_log_to_stderr, args=(log, done))
            copier.start()
            stack.callback(copier.join)
            stack.callback(done.set)
            timeout = experiment.timeout_seconds
            server = stack.enter_context(
                server_class(spec)(spec, device, Path(log.name), port=port, timeout=timeout)
            )
            server.wait_until_ready()
            print(
                f"Serving {spec.model} (arm {arm}) at {server.url}/v1. Ctrl-C stops it.", flush=True
            )
            while server.process.exit_status is None:
                time.sleep(0.5)
            raise ServerError(exit_cause(server.log, server.process.exit_status))
    except KeyboardInterrupt:
        return 0
    except ServerError as error:
        print(f"genesis-lab: the server failed: {error}", file=sys.stderr)
        return 1
