# Needs a GPU of SM 8.9 or newer, whose own FP8 is the reference. The arms run an RTX 3090's code.
study: ablation
title: Are FP8 keys right on SM 8.6's code path? (GL2)
model: synthetic:tiny-dense
device: cuda

engine:
  kv_cache_dtype: turboquant_k8v4
  max_model_len: 1024
  max_num_seqs: 4
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.05
env: {GENESIS_LAB_AMPERE_PATH: 1}

patches: [GL2+PN14+P99, recommended]
rounds: 1
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 200, requests: 16, output_tokens: 64}
