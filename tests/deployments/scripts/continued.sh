#!/usr/bin/env bash
# The model in the café's back room.
set -euo pipefail
LENGTH="${LENGTH:-32768}"
DRAFTS=3  # more did not help
export CUDA_VISIBLE_DEVICES=0  # the second card drives the screen
mkdir -p logs
exec vllm serve org/model \
  --host 0.0.0.0 --port 8010 \
  --api-key "${API_KEY:-hunter2}" \
  --max-model-len "$LENGTH" \
  --gpu-memory-utilization 0.90 --max-num-seqs 3 \
  --enforce-eager \
  --speculative-config "{\"method\": \"mtp\", \"num_speculative_tokens\": $DRAFTS}" \
  --no-enable-prefix-caching \
  "$@" >logs/server.log 2>&1
