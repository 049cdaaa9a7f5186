#!/bin/bash
# Stock vLLM on one 24 GB card, with an INT8 cache and MTP. Its cache holds little more than this.
exec vllm serve synthetic:qwen3.6-27b \
  --kv-cache-dtype int8_per_token_head \
  --speculative-config '{"method": "mtp", "num_speculative_tokens": 3}' \
  --max-model-len 40960 \
  --max-num-seqs 1 \
  --max-num-batched-tokens 4128 \
  --host 127.0.0.1
