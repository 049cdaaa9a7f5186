"""Launches `vllm serve` on this machine, and checks that what answers is what was launched."""

import contextlib
import os
import socket
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from genesis_lab.errors import InputError
from genesis_lab.overlay import receipts
from genesis_lab.server import ballast, command, gpus, models, options
from genesis_lab.server.client import Client, ServerError
from genesis_lab.server.log import cause_of_death
from genesis_lab.server.memory import PeakMemory
from genesis_lab.server.process import Process
from genesis_lab.server.spec import Device, ServerSpec

HOST = "127.0.0.1"
VLLM_SERVE = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve"]


def choose_device(asked: str, spec: ServerSpec) -> Device:
    found = gpus.visible({**os.environ, **spec.env})
    device: Device = "cuda" if asked == "cuda" or (asked == "auto" and found) else "cpu"
    if device == "cuda" and len(found) < spec.gpu_count:
        raise InputError(
            f"this experiment needs {spec.gpu_count} GPU(s), and {len(found)} are here."
        )
    if device == "cpu" and spec.card_gib:
        raise InputError("card_gib emulates a smaller GPU, and this run is on the CPU.")
    if device == "cpu" and spec.consumer_kernels:
        raise InputError("consumer_kernels picks a GPU's kernels, and this run is on the CPU.")
    if device == "cpu" and spec.engine.get("dtype") in ("bfloat16", "auto"):
        raise InputError(
            "on a CPU, use dtype float32 or float16: Triton's interpreter is wrong in bfloat16."
        )
    return device


def free_port(wanted: int = 0) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, wanted))
        except OSError as error:
            raise InputError(f"port {wanted} cannot be used: {error.strerror}.") from None
        return int(probe.getsockname()[1])


class LocalServer:
    """Entering launches it, `wait_until_ready` waits for it, and leaving stops it."""

    def __init__(
        self,
        spec: ServerSpec,
        device: Device,
        log: Path,
        *,
        port: int = 0,
        timeout: float = 1800,
        alone: bool = True,
    ) -> None:
        self.spec, self.device, self.log = spec, device, log
        self._timeout, self._alone = timeout, alone
        self._port = free_port(port)
        self._env = command.environment(spec, device, os.environ)
        self._boot_name = f"genesis-lab-{uuid.uuid4().hex[:12]}"
        self.gpus = gpus.visible(self._env)[: spec.gpu_count] if device == "cuda" else []
        smallest = min((gpu.total_bytes for gpu in self.gpus), default=0)
        self.engine = command.engine_options(spec, device, smallest)
        self.url = f"http://{HOST}:{self._port}"
        self.boot_seconds: float | None = None
        self._processes: list[Process] = []
        self._launching = threading.Lock()
        self._stopped = False

    def __enter__(self) -> "LocalServer":
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="genesis-")))
            self.client = Client(self.url, self._env.get("VLLM_API_KEY"), self._timeout)
            stack.callback(self.client.close)
            stack.callback(self.stop)
            self._started = time.monotonic()
            if self.spec.card_gib:
                words = [ballast.__name__, self.spec.card_gib, len(self.gpus), self._ballast_held]
                self._launch([sys.executable, "-m", *map(str, words)])
            else:
                self._launch_vllm()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def stop(self) -> None:
        with self._launching:
            self._stopped = True
        for process in reversed(self._processes):
            process.stop()

    @property
    def process(self) -> Process:
        return self._processes[-1]

    @property
    def is_dead(self) -> bool:
        return self.process.exit_status is not None

    @property
    def own_gpu_users(self) -> int | None:
        """On each GPU: a worker, and any ballast. Unknown beside other servers of ours."""
        return 1 + bool(self.spec.card_gib) if self._alone else None

    @property
    def _ballast_held(self) -> Path:
        return self._folder / "ballast"

    def _launch(self, words: list[str], env: dict[str, str] | None = None) -> None:
        env = env or self._env | {receipts.FOLDER_VARIABLE: str(self._folder)}
        with self._launching:
            if self._stopped:
                raise ServerError("stopped while booting")
            self._processes.append(Process(words, env, self.log))

    def _arguments(self, model: str, host: str, port: int) -> list[str]:
        names = "--served-model-name", self.spec.model, self._boot_name
        engine = self.engine
        if self.spec.drafter:
            drafter = {"model": self._drafter_location(self.spec.drafter)}
            engine = options.merged(engine, {"speculative_config": drafter})
        return [model, *options.arguments(engine), f"--host={host}", f"--port={port}", *names]

    def _drafter_location(self, drafter: str) -> str:
        return models.location(drafter)

    def _launch_vllm(self) -> None:
        python = str(Path(self.spec.python).expanduser()) if self.spec.python else VLLM_SERVE[0]
        arguments = self._arguments(models.location(self.spec.model), HOST, self._port)
        self._launch([python, *VLLM_SERVE[1:], *arguments])
        self.peak_memory = PeakMemory(self.process.tree, self.gpus, self._alone)

    def _wait(self, ready: Callable[[], bool]) -> None:
        while self.process.exit_status is None:
            if ready():
                return
            if time.monotonic() - self._started > self._timeout:
                raise ServerError(f"not ready after {self._timeout:g} s")
            time.sleep(0.25)
        raise ServerError(cause_of_death(self.log, self.process.exit_status))

    def wait_until_ready(self) -> None:
        if self.spec.card_gib:
            self._wait(self._ballast_held.exists)
            self._launch_vllm()
        self._wait(self.client.is_healthy)
        self.boot_seconds = time.monotonic() - self._started
        if self._boot_name not in self.client.model_names():
            raise ServerError(f"another server answers at {self.url}")
        check_receipts(self.receipts(), self.spec)

    def receipts(self) -> list[receipts.Receipt]:
        """One for each live process that loaded the plugin."""
        return [receipt for receipt in receipts.read(self._folder) if not receipt["exited"]]

    def explain(self, error: ServerError) -> str:
        """Why a request failed: the log's cause if the server has died of it."""
        deadline = time.monotonic() + 15
        while self.process.exit_status is None:
            if self.client.is_healthy() or time.monotonic() > deadline:
                return str(error)
            time.sleep(0.25)
        return cause_of_death(self.log, self.process.exit_status)


def check_receipts(found: list[receipts.Receipt], spec: ServerSpec) -> None:
    if spec.python and not found and not spec.plan.settings:
        return  # Another install needs this package only to run patches.
    if not any(receipt["process"].startswith("EngineCore") for receipt in found):
        raise ServerError("the engine left no receipt: vLLM did not load the genesis-lab plugin")
    ranks = spec.gpu_count // int(spec.engine.get("data_parallel_size") or 1)
    # Beside those of the API server and the engine. A lone rank runs inside the engine.
    if ranks > 1 and len(found) - 2 < ranks:
        raise ServerError(f"only {max(len(found) - 2, 0)} of {ranks} ranks left a receipt")
    for receipt in found:
        if receipt["plan"] != spec.plan.digest:
            raise ServerError(
                f"{receipt['process']} runs {receipt['installed']}, not {spec.plan.settings}"
            )
