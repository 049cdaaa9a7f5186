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
from genesis_lab.server.log import exit_cause
from genesis_lab.server.memory import PeakMemory
from genesis_lab.server.process import Process
from genesis_lab.server.spec import Device, ServerSpec

HOST = "127.0.0.1"
VLLM_SERVE = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve"]


def choose_device(requested: str, spec: ServerSpec) -> Device:
    """Resolves `auto`, `cpu` or `cuda`. Raises an InputError if the spec cannot run there."""
    visible_gpus = gpus.list_visible({**os.environ, **spec.env})
    use_gpu = requested == "cuda" or (requested == "auto" and visible_gpus)
    device: Device = "cuda" if use_gpu else "cpu"
    if device == "cuda" and len(visible_gpus) < spec.gpu_count:
        raise InputError(
            f"this experiment needs {spec.gpu_count} GPU(s), and {len(visible_gpus)} are here."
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


def free_port(port: int = 0) -> int:
    """Returns `port` if it can be bound on loopback, or any free port if it is 0."""
    with socket.socket() as test_socket:
        test_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            test_socket.bind((HOST, port))
        except OSError as error:
            raise InputError(f"port {port} cannot be used: {error.strerror}.") from None
        return int(test_socket.getsockname()[1])


class LocalServer:
    """A `vllm serve` process that a `with` block launches and stops.

    Call `wait_until_ready` before the first request. `alone` means that no other server of ours
    runs at the same time.
    """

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
        self.spec = spec
        self.device = device
        self.log = log
        self._timeout = timeout
        self._is_alone = alone
        self._port = free_port(port)
        self._env = command.environment(spec, device, os.environ)
        self._boot_name = f"genesis-lab-{uuid.uuid4().hex[:12]}"
        self.gpus = gpus.list_visible(self._env)[: spec.gpu_count] if device == "cuda" else []
        smallest_gpu_bytes = min((gpu.total_bytes for gpu in self.gpus), default=0)
        self.engine = command.engine_options(spec, device, smallest_gpu_bytes)
        self.url = f"http://{HOST}:{self._port}"
        self.boot_seconds: float | None = None
        self._processes: list[Process] = []
        self._launch_lock = threading.Lock()
        self._stopped = False

    def __enter__(self) -> "LocalServer":
        with contextlib.ExitStack() as stack:
            self._temp_folder = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="genesis-"))
            )
            self.client = Client(self.url, self._env.get("VLLM_API_KEY"), self._timeout)
            stack.callback(self.client.close)
            stack.callback(self.stop)
            self._start_time = time.monotonic()
            if self.spec.card_gib:
                self._launch_ballast()
            else:
                self._launch_vllm()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def stop(self) -> None:
        with self._launch_lock:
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
    def processes_per_gpu(self) -> int | None:
        """Counts our worker and any ballast. It is unknown beside other servers of ours."""
        if not self._is_alone:
            return None
        return 2 if self.spec.card_gib else 1

    @property
    def _ballast_ready_file(self) -> Path:
        return self._temp_folder / "ballast"

    def _launch(self, arguments: list[str], env: dict[str, str] | None = None) -> None:
        env = env or self._env | {receipts.FOLDER_VARIABLE: str(self._temp_folder)}
        with self._launch_lock:
            if self._stopped:
                raise ServerError("stopped while booting")
            self._processes.append(Process(arguments, env, self.log))

    def _serve_arguments(self, model: str, host: str, port: int) -> list[str]:
        engine = self.engine
        if self.spec.drafter:
            drafter = {"model": self._drafter_location(self.spec.drafter)}
            engine = options.merge(engine, {"speculative_config": drafter})
        return [
            model,
            *options.to_flags(engine),
            f"--host={host}",
            f"--port={port}",
            "--served-model-name",
            self.spec.model,
            self._boot_name,
        ]

    def _drafter_location(self, drafter: str) -> str:
        return models.location(drafter)

    def _launch_ballast(self) -> None:
        arguments = [str(self.spec.card_gib), str(len(self.gpus)), str(self._ballast_ready_file)]
        self._launch([sys.executable, "-m", ballast.__name__, *arguments])

    def _launch_vllm(self) -> None:
        python = str(Path(self.spec.python).expanduser()) if self.spec.python else VLLM_SERVE[0]
        arguments = self._serve_arguments(models.location(self.spec.model), HOST, self._port)
        self._launch([python, *VLLM_SERVE[1:], *arguments])
        self.peak_memory = PeakMemory(self.process.tree, self.gpus, self._is_alone)

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        while self.process.exit_status is None:
            if is_ready():
                return
            if time.monotonic() - self._start_time > self._timeout:
                raise ServerError(f"not ready after {self._timeout:g} s")
            time.sleep(0.25)
        raise ServerError(exit_cause(self.log, self.process.exit_status))

    def wait_until_ready(self) -> None:
        """Waits for the boot, then checks the server's identity and its receipts."""
        if self.spec.card_gib:
            self._wait_until(self._ballast_ready_file.exists)
            self._launch_vllm()
        self._wait_until(self.client.is_healthy)
        self.boot_seconds = time.monotonic() - self._start_time
        if self._boot_name not in self.client.model_names():
            raise ServerError(f"another server answers at {self.url}")
        check_receipts(self.receipts(), self.spec)

    def receipts(self) -> list[receipts.Receipt]:
        """Returns one receipt per live process that loaded the plugin."""
        return [receipt for receipt in receipts.read(self._temp_folder) if not receipt["exited"]]

    def failure_cause(self, error: ServerError) -> str:
        """Returns why a request failed, which is the cause in the log if the server has died."""
        deadline = time.monotonic() + 15
        while self.process.exit_status is None:
            if self.client.is_healthy() or time.monotonic() > deadline:
                return str(error)
            time.sleep(0.25)
        return exit_cause(self.log, self.process.exit_status)


def check_receipts(process_receipts: list[receipts.Receipt], spec: ServerSpec) -> None:
    """Raises a ServerError unless the engine and every rank run the spec's patches."""
    if spec.python and not process_receipts and not spec.plan.settings:
        return  # Another install needs this package only to run patches.
    if not any(receipt["process"].startswith("EngineCore") for receipt in process_receipts):
        raise ServerError("the engine left no receipt: vLLM did not load the genesis-lab plugin")
    ranks = spec.gpu_count // int(spec.engine.get("data_parallel_size") or 1)
    # The API server and the engine leave one each. A lone rank runs inside the engine.
    rank_receipts = max(len(process_receipts) - 2, 0)
    if ranks > 1 and rank_receipts < ranks:
        raise ServerError(f"only {rank_receipts} of {ranks} ranks left a receipt")
    for receipt in process_receipts:
        if receipt["plan"] != spec.plan.digest:
            raise ServerError(
                f"{receipt['process']} runs {receipt['installed']}, not {spec.plan.settings}"
            )
