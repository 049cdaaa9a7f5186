"""Stands in for `vllm serve` where a test needs a fault at an exact moment.

`FAULT` in its environment is `hang`, `cut` or `short`, and spoils every completion. With
`COMPILES_AT`, a completion of that many tokens logs a kernel's compile, which needs a GPU in vLLM.
"""

import http.server
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import receipts

FAULT = os.environ.get("FAULT")
MODEL_NAMES = sys.argv[sys.argv.index("--served-model-name") + 1 :]
FIXED_RESPONSES = {
    "/v1/models": {"data": [{"id": name} for name in MODEL_NAMES]},
    "/tokenize": {"tokens": [1]},
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.send_response(200)
        self.end_headers()
        if self.path in FIXED_RESPONSES:
            self.wfile.write(json.dumps(FIXED_RESPONSES[self.path]).encode())
        elif self.path == "/v1/completions":
            self.complete(body["max_tokens"])

    do_POST = do_GET

    def complete(self, max_tokens):
        if FAULT == "hang":
            time.sleep(600)
        if str(max_tokens) == os.environ.get("COMPILES_AT"):
            print("Triton kernel JIT compilation during inference: _slow (key).", flush=True)
            # As long as a quick compile, in which the line reaches the log.
            time.sleep(0.3)
        num_tokens = max_tokens // 2 if FAULT else max_tokens
        last_finish_reason = {"cut": None, "short": "stop"}.get(FAULT, "length")
        for sent in range(1, num_tokens + 1):
            finish_reason = last_finish_reason if sent == num_tokens else None
            usage = {"prompt_tokens": 1, "completion_tokens": sent}
            chunk = {
                "choices": [{"token_ids": [sent], "finish_reason": finish_reason}],
                "usage": usage,
            }
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


multiprocessing.current_process().name = "EngineCore"
receipts.Writer(Path(os.environ[receipts.FOLDER_VARIABLE]), resolve(os.environ)).start()
port = next(int(arg.removeprefix("--port=")) for arg in sys.argv if arg.startswith("--port="))
http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
