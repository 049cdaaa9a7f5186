"""Faults that a real server does not make on demand. `test_live_workloads.py` has a real one."""

import http.server
import json
import threading

import pytest

from genesis_lab.cli import verify as verify_command
from genesis_lab.errors import InputError

KEY = "k3y"


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, answer = self.answer(body, self.server.fault)
        self.send_response(status)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_POST = do_GET

    def answer(self, body, fault):
        authorization = self.headers.get("Authorization")
        if fault == "dead" or authorization != f"Bearer {KEY}":
            return (500 if fault == "dead" else 401), f"not for {authorization}"
        if self.path == "/v1/models":
            models = {"data": [{"id": "\x1b[2Jmine", "root": "a/b", "max_model_len": 4096}]}
            return 200, [] if fault == "not vLLM" else models
        if self.path == "/metrics":
            drafts = 30 * self.server.streams
            accepted = 0 if fault == "rejects" else self.server.streams
            name = "vllm:spec_decode_num_{}_total {}\n"
            return 200, name.format("drafts", drafts) + name.format("accepted_tokens", accepted)
        if self.path == "/v1/chat/completions":
            return self.chat(fault, authorization)
        if body.get("stream"):
            self.server.streams += 1
            count = body["max_tokens"] // (2 if fault == "short" else 1)
            choice = {"token_ids": [7] * count, "finish_reason": "length"}
            usage = {"prompt_tokens": 1, "completion_tokens": count}
            return 200, f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\n"
        if "prompt_logprobs" in body:
            ranks = [{"7": {"rank": 9 if fault == "garbled" and n % 4 else 1}} for n in range(99)]
            return 200, {"choices": [{"prompt_logprobs": ranks[: len(body["prompt"])]}]}
        return 200, {"tokens": [1]}

    def chat(self, fault, authorization):
        if fault == "dies":
            self.server.fault = "dead"
            return 500, f"out of memory while serving {authorization}"
        text = {"empty": "", "forgets": "Tom"}.get(fault, "Biscuit")
        reply = {"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": 5}}
        return 200, {} if fault == "misshapen" else reply


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", f"{KEY}\r\n")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault = None
        server.streams = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def verify(server, model=None, probes="chat", as_json=False):
    return verify_command.run_checks(
        f"127.0.0.1:{server.server_port}/v1/", model, probes, 5, as_json
    )


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        (None, []),
        ("short", ["stream"]),
        ("garbled", ["output"]),
        *((fault, ["chat"]) for fault in ("empty", "forgets", "misshapen")),
    ],
)
def test_each_fault_fails_its_own_check(server, capsys, fault, failed):
    server.fault = fault
    assert verify(server, "a/b", as_json=True) == bool(failed)
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [check["name"] for check in checks if check["result"] != "passed"] == failed


def test_drafts_that_all_miss_are_shown_and_fail_nothing(server, capsys):
    server.fault = "rejects"
    assert verify(server) == 0
    assert "undecided     0 tokens accepted from 30 drafts" in capsys.readouterr().out


def test_a_death_names_its_step_and_neither_the_key_nor_an_escape_is_printed(server, capsys):
    server.fault = "dies"
    assert verify(server, probes="chat,json") == 1
    output = capsys.readouterr().out
    assert (
        "Bearer <secret>" in " ".join(output.split()) and KEY not in output and "\x1b" not in output
    )
    assert "the server had died" in output and "/health after chat" in output


def test_the_wrong_server_is_asked_nothing(server, capsys):
    assert verify(server, "another/model") == 1
    assert "not another/model" in capsys.readouterr().out and server.streams == 0


@pytest.mark.parametrize(
    ("key", "fault", "cause"),
    [
        ("", None, "wants a key: export VLLM_API_KEY"),
        ("hunter2", None, "refuses the key"),
        ("hunter2\nx", None, "cannot be sent"),
        ("hunter2", "dead", "no vLLM server answers"),
        (KEY, "not vLLM", "no vLLM server"),
    ],
)
def test_a_server_that_cannot_be_asked(server, monkeypatch, key, fault, cause):
    monkeypatch.setenv("VLLM_API_KEY", key)
    server.fault = fault
    with pytest.raises(InputError, match=cause) as raised:
        verify(server)
    assert "hunter2" not in str(raised.value)


def test_a_bad_probe_or_url_is_refused(server):
    with pytest.raises(InputError, match="nearest match is 'needles'"):
        verify(server, probes="needle")
    for url in (f"me:hunter2@127.0.0.1:{server.server_port}", "127.0.0.1:port", "ftp://127.0.0.1"):
        with pytest.raises(InputError, match="url") as raised:
            verify_command.run_checks(url, None, None, 5, False)
        assert "hunter2" not in str(raised.value)
