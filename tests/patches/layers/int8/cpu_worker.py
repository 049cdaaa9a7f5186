"""A worker extension with which a CPU's server takes GL7's path, on the stand-in for Marlin."""

from types import SimpleNamespace

from vllm.v1.worker.cpu_worker import CPUWorker

from genesis_lab.overlay.hooks import around
from genesis_lab.patches.layers.int8 import _worker
from tests.patches.layers.int8 import marlin_on_cpu

marlin_on_cpu.install()
_worker.current_platform = SimpleNamespace(is_cuda=lambda: True, has_device_capability=bool)


@around(CPUWorker, "compile_or_warm_up_model")
def _calibrate_first(stock, worker):
    if _worker.state is not None:
        _worker.state.calibrate(worker)
    return stock(worker)


class Extension:
    pass
