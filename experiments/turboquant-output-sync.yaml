# Needs a GPU. Shows how much of eager stock's error in turboquant-output is due to async scheduling.
study: ablation
title: Is stock in eager mode right without async scheduling?
model: synthetic:tiny-dense
device: cuda

engine:
  kv_cache_dtype: turboquant_k8v4
  speculative_config:
    method: ngram
    num_speculative_tokens: 3
    prompt_lookup_min: 1
    prompt_lookup_max: 3
  max_model_len: 1024
  max_num_seqs: 4
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.05

arms:
  eager, sync: {engine: {enforce_eager: true, async_scheduling: false}}
rounds: 1
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 200, requests: 16, output_tokens: 64}
