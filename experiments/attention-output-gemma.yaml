# Needs a GPU. The arms share it, so their speeds mean little.
study: ablation
title: As SM 8.6 code, is GL3 right on a tiny Gemma, with sliding layers and heads of 512?
model: synthetic:tiny-gemma
device: cuda
consumer_kernels: true

engine:
  max_model_len: 2048
  max_num_seqs: 4
  max_num_batched_tokens: 512
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.01

arms:
  BF16 cache:
    patches: [GL3]
    env: {GENESIS_LAB_AMPERE_PATH: 1}
  FP8 cache:
    patches: [GL3]
    engine: {kv_cache_dtype: fp8}
    env: {GENESIS_LAB_AMPERE_PATH: 1}
rounds: 1
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 1100, requests: 8, output_tokens: 64}
  - {kind: length, prompt_tokens: 300, requests: 8, output_tokens: 64, streams: 4}
