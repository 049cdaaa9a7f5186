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
    boot_seconds = None
    own_gpu_users = None

    def __init__(self, spec: ServerSpec, log: Path, timeout: float) -> None:
        assert spec.url
        self.spec, self.log, self.url = spec, log, spec.url
        self.client = Client(spec.url, os.environ.get("VLLM_API_KEY"), timeout)
        self.gpus: list[Gpu] = []
        self.engine: dict[str, Any] = {}
        self.peak_memory = PeakMemory(list, [], alone=True)

    def __enter__(self) -> "RunningServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def wait_until_ready(self) -> None:
        """It must serve the experiment's model, or the wrong container would be measured."""
        if self.spec.model not in (served := self.client.model_names(with_roots=True)):
            raise ServerError(f"{self.url} serves {', '.join(served)}, not {self.spec.model}")

    @property
    def is_dead(self) -> bool:
        return not self.client.is_healthy()

    def receipts(self) -> list[Receipt]:
        return []

    def explain(self, error: ServerError) -> str:
        return str(error)

    def stop(self) -> None:
        """It is not ours to stop."""
