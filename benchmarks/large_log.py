"""How long `genesis-lab inspect` takes on a log of 200 MB, and in how much memory.

    python benchmarks/large_log.py data/large-log.json

Each log is written to a temporary folder and read by a fresh process. It has a boot at its start,
a death in the middle, and one kind of line over and over around that.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from record import write_record

SIZE = 200 * 10**6
LEAD = "vllm-1  | \x1b[0;36m(EngineCore pid=7)\x1b[0m {} 01-02 03:04:05 [core.py:1] {}\n"
BOOT = "".join(
    LEAD.format("INFO", text)
    for text in (
        "non-default args: {'max_model_len': 9000}",
        "GPU KV cache size: 12,345 tokens",
        "Starting vLLM server on http://127.0.0.1:8000",
    )
)
FRAME = LEAD.format("ERROR", '  File "/vllm/v1/attention/backend.py", line 1, in forward')
TRACEBACK = LEAD.format("ERROR", "Traceback (most recent call last):") + FRAME * 20
DEATH = TRACEBACK + LEAD.format("ERROR", "torch.OutOfMemoryError: Tried to allocate 50.00 MiB.")
SERVING = LEAD.format("INFO", "Avg prompt throughput: 1.0 tokens/s, GPU KV cache usage: 2.2%")
# The filler and the encoding of each log.
LOGS = {
    "serving": (SERVING, "utf-8"),
    "serving, UTF-16": (SERVING, "utf-16"),
    "restart loop": (BOOT + DEATH, "utf-8"),
    "tracebacks": (DEATH, "utf-8"),
    "progress bars": ("Loading: 50%|█████     | 5/10\r", "utf-8"),
    "one long line": ("x" * 99, "utf-8"),
}


def write_log(path: Path, filler: str, encoding: str) -> None:
    with path.open("w", encoding=encoding, newline="") as file:
        for part, size in ((BOOT, SIZE // 2), (f"\n{BOOT}{DEATH}", SIZE)):
            file.write(part)
            while file.tell() < size:
                file.write(filler * 100)


def measure(path: Path) -> dict[str, Any]:
    command = [str(Path(sys.executable).with_name("genesis-lab")), "inspect", str(path), "--json"]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        found = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    read = found["outcome"], found["site"], found["kv_cache_tokens"]
    assert read == ("oom_at_runtime", "attention", 12345), read
    return {"seconds": round(time.monotonic() - started, 1), "peak_mib": usage.ru_maxrss // 1024}


def main(target: Path) -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "server.log"
        for name, (filler, encoding) in LOGS.items():
            write_log(path, filler, encoding)
            results.append({"log": name, "mb": path.stat().st_size // 10**6, **measure(path)})
            print(results[-1])
    write_record(target, results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
