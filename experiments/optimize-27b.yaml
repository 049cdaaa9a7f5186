# Its config is that of benchmarks/launches/qwen3.6-27b-int8.sh.
study: optimize
title: What is the fastest config for the 27B shape with 128K of context in 24 GB?
model: synthetic:qwen3.6-27b
device: cuda
dummy_weights: true
synthetic_acceptance: 3.2
card_gib: 23.3
consumer_kernels: true

engine:
  kv_cache_dtype: int8_per_token_head
  speculative_config: {method: mtp, num_speculative_tokens: 3}
  max_model_len: 40960
  max_num_seqs: 1
  max_num_batched_tokens: 4128

context: 128K
quality: 0.5
boots: 13
soak_minutes: 0.3
# Turns of a chat at 32K. After one warm-up, the first of the three still misses the prefix cache.
workloads:
  - {kind: length, prompt_tokens: 32768, shared_tokens: 30720, warm_ups: 1, output_tokens: 512}
