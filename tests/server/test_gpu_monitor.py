"""Tests the GPU monitor against a mocked driver. No GPU is involved."""

import pynvml
import pytest

from genesis_lab.server import gpu_monitor
from genesis_lab.server.gpus import Gpu


@pytest.mark.parametrize(
    ("reasons", "process_count", "flags"),
    [
        (pynvml.nvmlClocksThrottleReasonSwPowerCap, 1, set()),
        (pynvml.nvmlClocksThrottleReasonSwThermalSlowdown, 1, {gpu_monitor.THROTTLED}),
        (0, 2, {gpu_monitor.SHARED}),
    ],
)
def test_flags_energy_and_the_power_limit(monkeypatch, reasons, process_count, flags):
    def unsupported(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, value in {
        "HandleByIndex": "handle",
        "CurrentClocksThrottleReasons": reasons,
        "ComputeRunningProcesses": ["process"] * process_count,
        "TotalEnergyConsumption": 5000,
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda _, value=value: value)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetEnforcedPowerLimit", unsupported)
    with gpu_monitor.GpuMonitor([Gpu(i, "card", 1, "driver") for i in range(2)], 1) as monitor:
        assert (monitor.energy_joules(), monitor.power_limit_watts()) == (10, None)
    assert monitor.flags == flags
