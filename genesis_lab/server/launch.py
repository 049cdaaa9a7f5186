"""Chooses a server's class: a local process, a container, or one that is already running."""

from pathlib import Path

from genesis_lab.server.compose import ComposeServer
from genesis_lab.server.local import LocalServer
from genesis_lab.server.running import RunningServer
from genesis_lab.server.spec import Device, ServerSpec

Server = LocalServer | RunningServer


def server_class(spec: ServerSpec) -> type[LocalServer]:
    """Returns the class that launches this spec, locally or in a container."""
    return ComposeServer if spec.container else LocalServer


def make_server(spec: ServerSpec, device: Device, log: Path, timeout: float, alone: bool) -> Server:
    """Returns a server that is not yet entered. `alone` means that no other of ours runs."""
    if spec.url:
        return RunningServer(spec, log, timeout)
    return server_class(spec)(spec, device, log, timeout=timeout, alone=alone)
