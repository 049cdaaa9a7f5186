# Needs about 52 GiB of GPU memory as written. On a smaller GPU, switch side_by_side off.
study: ablation
title: Does the 27B shape prefill as fast under the recommended patches as stock does?
model: synthetic:qwen3.6-27b
device: cuda
dummy_weights: true
synthetic_acceptance: 3.2

engine:
  kv_cache_dtype: turboquant_3bit_nc
  speculative_config: {method: mtp, num_speculative_tokens: 3}
  max_model_len: 132000
  max_num_seqs: 1
  max_num_batched_tokens: 4128
  enable_prefix_caching: false
  gdn_prefill_backend: triton
  kv_cache_memory_bytes: 2684354560
  gpu_memory_utilization: 0.3

arms:
  stock: {engine: {compilation_config: {cudagraph_mode: PIECEWISE}}}
  recommended: {patches: [recommended]}
rounds: 1
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 4096, requests: 3, output_tokens: 128}
  - {kind: length, prompt_tokens: 131072, requests: 1, output_tokens: 64}
