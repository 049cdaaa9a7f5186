#!/bin/bash
export GENESIS_PATCHES="${GENESIS_PATCHES:-P67}"
args=(
  # Memory
  --gpu-memory-utilization=0.9  # leaves room for the desktop
  --max-model-len=32k
  --enforce-eager
  --kv-cache-dtype=fp8  # halves the cache
)
if [ "${DRAFTS:-3}" -gt 0 ]; then
  args+=(--speculative-config '{"method":"mtp","num_speculative_tokens":'"${DRAFTS:-3}"'}')
fi
serve() {
  vllm serve org/model "${args[@]}"
}
serve
