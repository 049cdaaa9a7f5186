#!/bin/bash
# A CPU pays for every draft, and with a lookup of one token most of them miss.
PORT="${PORT:-8000}"

exec vllm serve HuggingFaceTB/SmolLM2-135M-Instruct \
  --revision 12fd25f77366fa6b3b4b768ec3050bf629380bac \
  --speculative-config '{"method": "ngram", "num_speculative_tokens": 8, "prompt_lookup_min": 1, "prompt_lookup_max": 2}' \
  --max-model-len 1024 \
  --kv-cache-memory-bytes 134217728 \
  --dtype float32 --enforce-eager --compilation-config '{"custom_ops": ["none"]}' \
  --enable-auto-tool-choice --tool-call-parser hermes \
  --host 127.0.0.1 --port "$PORT"
