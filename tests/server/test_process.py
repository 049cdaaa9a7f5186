import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from genesis_lab.server.log import exit_cause
from genesis_lab.server.process import Process
from tests.processes import assert_all_end, wait_for

PROCESS_TREE = ["sh", "-c", "sleep 600 & sleep 600 & echo up; wait"]


def wait_until_started(log):
    return wait_for(lambda: log.exists() and "up" in log.read_text())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_owner(tmp_path, signal_number):
    script = (
        "import os, time; from genesis_lab.server.process import Process;"
        f"process = Process({PROCESS_TREE}, os.environ, {str(tmp_path / 'log')!r}); time.sleep(600)"
    )
    owner = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL)
    wait_until_started(tmp_path / "log")
    processes = psutil.Process(owner.pid).children(recursive=True)
    assert len(processes) == 5
    owner.send_signal(signal_number)
    owner.wait()
    assert_all_end(processes)


def test_a_crash_takes_its_orphans_with_it(tmp_path):
    process = Process(PROCESS_TREE, os.environ, tmp_path / "log")
    wait_until_started(tmp_path / "log")
    processes = process.tree()
    processes[0].kill()
    assert_all_end(processes)
    status = wait_for(lambda: process.exit_status)
    assert exit_cause(tmp_path / "log", status) == "killed by signal 9 (Killed)"


def test_a_process_that_ignores_the_request_to_stop_is_killed(tmp_path):
    process = Process(
        ["sh", "-c", "trap '' TERM; echo up; sleep 600"], os.environ, tmp_path / "log"
    )
    wait_until_started(tmp_path / "log")
    processes = process.tree()
    process.stop()
    assert_all_end(processes)


def test_stop_cleans_up_after_a_killed_supervisor(tmp_path):
    process = Process(PROCESS_TREE, os.environ, tmp_path / "log")
    wait_until_started(tmp_path / "log")
    processes = process.tree()
    processes[0].parent().kill()
    wait_for(lambda: process.exit_status)
    process.stop()
    assert_all_end(processes)


def test_secrets_and_home_paths_never_reach_the_log(tmp_path):
    text = r"key $HF_TOKEN in \033[0m%s/model via https://me:pw@example.org/x\n"
    env = os.environ | {"HF_TOKEN": "hf_not_a_real_token"}
    process = Process(
        ["sh", "-c", f'printf "{text}" "$0"', str(Path.home())], env, tmp_path / "log"
    )
    wait_for(lambda: process.exit_status is not None)
    assert (tmp_path / "log").read_text() == (
        "key <secret> in ~/model via https://<secret>@example.org/x\n"
    )
