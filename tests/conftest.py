import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from genesis_lab.overlay.plugin import PREFIXES

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    # Triton and vLLM read these when they are first imported.
    os.environ.update(TRITON_INTERPRET="1", VLLM_TARGET_DEVICE="cpu", CUDA_VISIBLE_DEVICES="")
    from tests import quick_interpreter

    quick_interpreter.patch_once_a_launch()
for name in [name for name in os.environ if name.startswith(PREFIXES)]:
    del os.environ[name]
# Whatever its name says, this keeps Ray on loopback. It is read on import, and vLLM imports Ray.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
# No test may read or write the tuning table of whoever runs it.
CONFIG_HOME = tempfile.TemporaryDirectory()
os.environ["XDG_CONFIG_HOME"] = CONFIG_HOME.name

# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Long files go first, so that no worker is left alone with one at the end.

    The file whose servers boot side by side waits until others have filled vLLM's caches.
    """
    boots = {item.path for item in items if item.get_closest_marker("boot")}

    def turn(item):
        is_long = item.path in boots or item.path.parent.name == "kernels"
        return not is_long, item.path.name == "test_live_ablation.py"

    items.sort(key=turn)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA device")


@pytest.fixture
def no_forecast(monkeypatch):
    from genesis_lab.studies.cliff import forecast

    monkeypatch.setattr(forecast, "_fit", lambda *_: None)


@pytest.fixture
def fake_python(tmp_path):
    """An arm's `python` that starts the fake server, for faults and for the lifecycle's timing."""
    script = tmp_path / "other python"
    command = shlex.join([sys.executable, str(Path(__file__).with_name("fake_vllm.py"))])
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)
    return str(script)
