"""Files written for these tests, in the forms that users bring."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from genesis_lab.diagnose import inspection

DOCKER_COMPOSE = shutil.which(
    "docker-compose", path=f"{sys.prefix}/compose/bin:{os.environ['PATH']}"
)
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 is full."
COMPOSE = """\
x-shared: &shared
  restart: unless-stopped
  shm_size: 8g
services:
  ui:
    image: some/web-ui
    ports: [22:22]
  llm:
    <<: *shared
    image: vllm/vllm-openai:nightly
    ports: ["${BIND:-127.0.0.1}:${OUTER:-${PORT:-8011}}:8000"]
    volumes:
      - ${MODELS:-./models}:/models:ro
      - ./genesis:/usr/lib/python3/dist-packages/vllm/_genesis:ro
      - ./fix.py:/usr/lib/python3/dist-packages/vllm/fix.py:ro
    environment:
      - NCCL_P2P_DISABLE=1
      - HF_TOKEN=${HF_TOKEN:-}
      - HEADER=token ${MY_SECRET:-}
      - TRITON_CACHE_DIR=/root/.triton
      - GENESIS_ENABLE_P67_TQ_MULTI_QUERY_KERNEL=1
      - GENESIS_P38_WINDOW_MIB=32
      - GENESIS_ENABLE_P40=0
      - GENESIS_ENABLE_PN999_FROM_THE_FUTURE=1
    entrypoint:
      - bash
      - -c
      - |
        python3 -m vllm._genesis.apply
        exec vllm serve ${EAGER:+--enforce-eager} "$$@"
      - --
    command:
      - --model=/models/qwen
      - --served-model-name
      - "3.10"
      - --max-model-len
      - ${LENGTH:-64K}
      - -tp
      - "2"
      - --kv-cache-dtype=turboquant_k8v4
      - --speculative-config
      - '{"method":"mtp","num_speculative_tokens":${DRAFTS:-3}}'
      - --attention-config.flash_attn_version
      - "2"
      - --no-enable-prefix-caching
      - --api-key
      - hunter2-literal
      - --port
      - "8000"
"""
SCRIPT = """\
#!/usr/bin/env bash
set -eu
MODEL="${MODEL:-org/my model}"
export GENESIS_PATCHES=P67,P38
FLAGS=(--max-model-len 32k
  # vllm serve commented/out
  --speculative-config '{"method": "mtp", "num_speculative_tokens": 3}')
if [ -n "${EAGER:-}" ]; then FLAGS+=(--enforce-eager); fi
cd /srv && CUDA_VISIBLE_DEVICES=0,1 exec vllm serve "$MODEL" \\
  "${FLAGS[@]}" --port=${PORT:-8010} -O3 "$@" "${UNSET[@]}" >server.log 2>&1 --seed 3
"""
BENCH = """\
========== PROSE (prompt=9 chars, max_tokens=100) ==========
=== warmups (1) ===
  warm-1   wall=  9.00s  ttft=  900ms  toks= 100  wall_TPS= 11.11  decode_TPS= 12.35
=== measured (2) ===
  run-1    wall=  2.00s  ttft=  100ms  toks= 100  wall_TPS= 50.00  decode_TPS= 52.00
  run-2    wall=  2.50s  ttft=  120ms  toks= 100  wall_TPS= 40.00  decode_TPS= 42.00
=== GPU state ===
0, 90 %, 1000 MiB, 24576 MiB, 200.00 W, 60
"""
TABLE = "Arm,Boot,Decode tok/s\nstock,1,75.5\nstock,2,76.25\nP67,1,1099.5\nP67,2,101\n"


def log_lines(*lines, level="INFO", process="EngineCore"):
    """Returns the lines with the prefix that vLLM's logger gives them."""
    return "".join(f"({process} pid=7) {level} 01-02 03:04:05 [a.py:1] {line}\n" for line in lines)


def traceback(path, error=OOM, function="forward"):
    frame = f'  File "/usr/lib/python3/dist-packages/vllm/{path}", line 12, in {function}'
    lines = "Traceback (most recent call last):", frame, "    y = step(x)", error
    return log_lines(*lines, level="ERROR")


START = log_lines(
    "vLLM API server version 0.19.2rc1.dev1+gabc",
    "non-default args: {'api_key': ['hunter2-literal'], 'max_model_len': 9000}",
    "Model loading took 17.25 GiB memory and 3.5 seconds",
)
BOOT = START + log_lines(
    "Available KV cache memory: 2.5 GiB",
    "GPU KV cache size: 1,234,567 tokens, Maximum concurrency for 9,000 tokens per request: 2x",
    "Starting vLLM server on http://127.0.0.1:8000",
)
CRASH = BOOT + traceback("v1/attention/backends/turboquant_attn.py")


def save_file(folder, name, content):
    """Writes the content to a file, and returns its path."""
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def inspect_content(folder, content, name="file.txt", **environ):
    """Saves the content, and returns `inspect`'s report on it."""
    return inspection.inspect(save_file(folder, name, content), environ)


def findings_text(report):
    return " ".join(
        "{level}: {message} {advice}".format(**finding) for finding in report["findings"]
    )


def parse_with_compose(path, **environ):
    """Returns the file's services as Compose's own parser reads them."""
    if not DOCKER_COMPOSE:
        pytest.skip("needs docker-compose, which `make test` fetches with micromamba")
    command = [DOCKER_COMPOSE, "--project-name", "test", "--file", path, "config", "--format=json"]
    text = subprocess.check_output(command, env={"HOME": str(path.parent), **environ}, text=True)
    # Compose writes a dollar sign back out as two.
    return json.loads(text.replace("$$", "$"))["services"]
