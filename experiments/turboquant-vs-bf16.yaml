# Needs about 62 GiB of GPU memory as written. On a smaller GPU, switch side_by_side off.
study: ablation
title: Does the 27B shape decode as fast from a 3-bit cache as from a BF16 one?
model: synthetic:qwen3.6-27b
device: cuda
dummy_weights: true
synthetic_acceptance: 3.2

engine:
  speculative_config: {method: mtp, num_speculative_tokens: 3}
  max_model_len: 132000
  max_num_seqs: 1
  max_num_batched_tokens: 4128
  enable_prefix_caching: false
  gdn_prefill_backend: triton
  gpu_memory_utilization: 0.3

arms:
  stock, BF16 cache: {engine: {kv_cache_memory_bytes: 11274289152}}
  recommended, 3-bit cache:
    patches: [recommended]
    engine: {kv_cache_dtype: turboquant_3bit_nc, kv_cache_memory_bytes: 3758096384}
rounds: 2
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 4096, requests: 2, output_tokens: 256}
  - {kind: length, prompt_tokens: 32768, requests: 1, output_tokens: 256}
  - {kind: length, prompt_tokens: 131072, requests: 1, output_tokens: 256}
