"""Faults that a real server cannot produce on demand."""

import http.server
import json
import socket
import sys
import threading

import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import local
from genesis_lab.server.client import Client, ServerError
from genesis_lab.server.spec import ServerSpec


@pytest.fixture
def start_stub_server():
    """Starts a server on loopback that gives one answer to everything."""
    servers = []

    def start(body, port=0):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(body.encode())

            do_POST = do_GET

        servers.append(http.server.HTTPServer(("127.0.0.1", port), Handler))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def silent_server(monkeypatch, tmp_path):
    monkeypatch.setattr(local, "VLLM_SERVE", [sys.executable, "-c", "import time; time.sleep(600)"])
    with local.LocalServer(ServerSpec("m"), "cpu", tmp_path / "log", timeout=1) as server:
        yield server


def chunk(token_ids, completion_tokens, finish_reason=None):
    usage = {"prompt_tokens": 2, "completion_tokens": completion_tokens}
    choice = {"token_ids": token_ids, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\n"


def test_tokens_are_counted_from_usage_not_from_chunks(start_stub_server):
    url = start_stub_server(
        chunk([1, 2], 2) + chunk([3, 4, 5, 6], 6, "length") + "data: [DONE]\n\n"
    )
    generation = Client(url).generate([0, 0], 6)
    assert (generation.output_tokens, generation.decode_tokens) == (6, 4)


def test_a_cut_stream_is_an_error_not_a_fast_answer(start_stub_server):
    with pytest.raises(ServerError, match="stopped after 2 of 6 tokens"):
        Client(start_stub_server(chunk([1, 2], 2))).generate([0, 0], 6)


def test_another_server_on_our_port_is_not_measured(start_stub_server, silent_server):
    start_stub_server('{"data": [{"id": "m"}]}', port=int(silent_server.url.rpartition(":")[2]))
    with pytest.raises(ServerError, match="another server answers"):
        silent_server.wait_until_ready()


def test_a_boot_that_hangs_times_out(silent_server):
    with pytest.raises(ServerError, match="not ready after 1 s"):
        silent_server.wait_until_ready()


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="in use"):
        local.free_port(taken.getsockname()[1])


@pytest.mark.parametrize(
    ("process", "cause"), [("MainProcess", "did not load"), ("EngineCore", r"runs \{\}, not .*P40")]
)
def test_receipts_must_show_our_plan_in_the_engine(process, cause):
    receipt = {"process": process, "plan": ServerSpec("m").plan.digest, "installed": {}}
    with pytest.raises(ServerError, match=cause):
        local.check_receipts([receipt], ServerSpec("m", patches=("P40",)))


def test_every_rank_must_leave_a_receipt():
    spec = ServerSpec("m", {"tensor_parallel_size": 2})
    receipts = [
        {"process": name, "plan": spec.plan.digest} for name in ("Main", "EngineCore", "0", "1")
    ]
    local.check_receipts(receipts, spec)
    with pytest.raises(ServerError, match="only 1 of 2 ranks"):
        local.check_receipts(receipts[:-1], spec)
