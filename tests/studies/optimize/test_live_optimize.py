"""From a launch script to a better one, on real vLLM with SmolLM2."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from genesis_lab.server import command
from genesis_lab.server.client import Client
from genesis_lab.server.local import free_port
from genesis_lab.server.process import Process
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies import registry
from genesis_lab.studies.optimize.report.results import Results
from scripts.recorded import ROOT
from tests.cli.test_commands import COMMAND
from tests.processes import assert_all_end, find_engine_process, wait_for

pytestmark = [pytest.mark.boot, pytest.mark.slow]

SCRIPT = (ROOT / "benchmarks/launches/smollm2-ngram.sh").read_text()
# Its context is too short as well, so that no timing decides whether there is a winner.
SHORT_SCRIPT = SCRIPT.replace("--max-model-len 1024", "--max-model-len 256")
KEYS = {
    "device": "cpu",
    "rounds": 2,
    "soak_minutes": 0,
    "workloads": [{"kind": "prose", "output_tokens": 24, "requests": 1}],
}
FLAGS = (
    "--context 384 --pin patches=none --pin drafter=none --pin memory=yours "
    "--experiment keys.yaml --run run --out tuned.sh"
)


def test_killed_halfway_it_resumes_and_the_script_that_it_writes_serves(tmp_path):
    (tmp_path / "serve.sh").write_text(SHORT_SCRIPT)
    (tmp_path / "serve.sh").chmod(0o755)
    (tmp_path / "keys.yaml").write_text(json.dumps(KEYS))
    arguments = [COMMAND, "optimize", "serve.sh", *shlex.split(FLAGS)]
    trials = tmp_path / "run" / "trials"

    with subprocess.Popen(arguments, cwd=tmp_path) as first:
        try:
            wait_for(lambda: list(trials.glob("004-*.log")) or first.poll(), seconds=900)
            wait_for(lambda: find_engine_process(first.pid))
            children = psutil.Process(first.pid).children(recursive=True)
        finally:
            first.send_signal(signal.SIGKILL)
    assert_all_end(children)
    kept = {file: file.read_bytes() for file in trials.glob("*.json")}
    assert len(kept) == 3 and not (tmp_path / "tuned.sh").exists()

    second = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr[-2000:]
    assert all(file.read_bytes() == content for file, content in kept.items())
    results = Results(registry.open_run(tmp_path / "run"))
    assert all(trial.ok for trial in results.run.trials) and len(results.run.trials) == 9
    assert {check.name: check.result for check in results.checks_of(results.winner)} == {
        "full context": "passed",
        "output": "passed",
        "perplexity": "passed",
        "tool call": "not checked",
        "soak": "not checked",
    }
    assert "To paste into a thread" in second.stdout and (tmp_path / "run/report.html").is_file()

    tuned = (tmp_path / "tuned.sh").read_text()
    lines = SHORT_SCRIPT.replace("len 256", "len 384").splitlines()
    assert tuned.splitlines() == [line for line in lines if "ngram" not in line]
    port = free_port()
    env = command.environment(ServerSpec(""), "cpu", os.environ)
    env |= {"PORT": str(port), "PATH": f"{Path(COMMAND).parent}{os.pathsep}{env['PATH']}"}
    server = Process([str(tmp_path / "tuned.sh")], env, tmp_path / "tuned.log")
    client = Client(f"http://127.0.0.1:{port}")
    try:
        wait_for(lambda: client.is_healthy() or server.exit_status is not None, seconds=600)
        question = {"role": "user", "content": "What is the capital of France?"}
        assert "Paris" in client.chat([question], 16).text and client.max_model_len() == 384
    finally:
        client.close()
        server.stop()
