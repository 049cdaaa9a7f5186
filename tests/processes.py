import contextlib
import time

import psutil


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_all_end(processes):
    assert processes
    wait_for(lambda: not any(map(is_running, processes)), seconds=45)


def engine_started(pid):
    """vLLM's engine process under `pid`, once there is one."""
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name().startswith("VLLM::Engine"):
                return child
    return None
