"""Helpers that wait for processes to start and to end."""

import contextlib
import time

import psutil


def wait_for(condition, seconds=180):
    """Polls `condition` until it returns a true value, and returns that value."""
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
    """Asserts that every one of these processes ends soon."""
    assert processes
    wait_for(lambda: not any(map(is_running, processes)), seconds=45)


def find_engine_process(pid):
    """Returns vLLM's engine process under `pid`, or None while there is none."""
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name().startswith("VLLM::Engine"):
                return child
    return None
