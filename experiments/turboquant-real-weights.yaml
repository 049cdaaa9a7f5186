# Needs a GPU: stock's fault shows only under CUDA graphs. Add rounds to compare speeds too.
study: ablation
title: On real weights, which arms are right when they speculate over a TurboQuant cache?
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cuda
consumer_kernels: true

engine:
  kv_cache_dtype: turboquant_k8v4
  speculative_config:
    method: ngram
    num_speculative_tokens: 3
    prompt_lookup_min: 2
    prompt_lookup_max: 4
  max_model_len: 4096
  max_num_seqs: 8
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.02

arms:
  P65, k8v4: {patches: [P65]}
  stock, k8v4: {}
  recommended, k8v4: {patches: [recommended]}
  recommended, 3-bit: {patches: [recommended], engine: {kv_cache_dtype: turboquant_3bit_nc}}
  P65, 3-bit: {patches: [P65], engine: {kv_cache_dtype: turboquant_3bit_nc}}
baseline: P65, k8v4
rounds: 1
side_by_side: true

workloads:
  - {kind: prose, requests: 4, output_tokens: 128}
  - {kind: code, requests: 4, output_tokens: 128}
  - {kind: needle, prompt_tokens: 2048, requests: 4, output_tokens: 32}
