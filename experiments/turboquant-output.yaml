# Needs a GPU: stock's fault shows only under CUDA graphs.
study: ablation
title: Is speculation over a TurboQuant cache right under default graphs?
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
  stock: {}
  stock, eager: {engine: {enforce_eager: true}}
  P65: {patches: [P65]}
  P67: {patches: [P67]}
  P40+P67+P77: {patches: [P40, P67, P77]}
rounds: 4
side_by_side: true

# Four rounds of sixteen answers of 64 tokens: 4,096 scored tokens per arm.
workloads:
  - {kind: length, prompt_tokens: 200, requests: 16, output_tokens: 64}
