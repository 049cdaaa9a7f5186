"""A server that someone else started. It is measured as it is, and left running."""

import os
from pathlib import Path
from typing import Any

from genesis_lab.overlay.receipts import Receipt
from genesis_lab.server.client import Client, ServerError
from genesis_lab.server.gpus import Gpu
from genesis_lab.server.memory import PeakMemory
from genesis_lab.server.spec import ServerSpec


class RunningServer:
    """Has the interface of a LocalServer, but no log, receipts or GPU readings."""

    boot_seconds = None
    processes_per_gpu = None

    def __init__(self, spec: ServerSpec, log: Path, timeout: float) -> None:
        assert spec.url
        self.spec = spec
        self.log = log
        self.url = spec.url
        self.client = Client(spec.url, os.environ.get("VLLM_API_KEY"), timeout)
        self.gpus: list[Gpu] = []
        self.engine: dict[str, Any] = {}
        self.peak_memory = PeakMemory(lambda: [], gpus=[], alone=True)

    def __enter__(self) -> "RunningServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def wait_until_ready(self) -> None:
        """Checks that it serves the experiment's model, or the wrong container would be timed."""
        served = self.client.model_names(with_roots=True)
        if self.spec.model not in served:
            raise ServerError(f"{self.url} serves {', '.join(served)}, not {self.spec.model}")

    @property
    def is_dead(self) -> bool:
        return not self.client.is_healthy()

    def receipts(self) -> list[Receipt]:
        return []

    def failure_cause(self, error: ServerError) -> str:
        return str(error)

    def stop(self) -> None:
        """Does nothing, since the server belongs to someone else."""
