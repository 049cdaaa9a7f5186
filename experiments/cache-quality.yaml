# For a model of your own, remove `side_by_side` and the two memory options, which suit a small model.
# Give `perplexity` a file of text like what you serve.
study: ablation
title: What does each TurboQuant preset cost in perplexity?
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cuda
consumer_kernels: true

engine:
  max_model_len: 2048
  max_num_seqs: 8
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.02

arms:
  stock, BF16: {}
  recommended, BF16: {patches: [recommended]}
  stock, k8v4: {engine: {kv_cache_dtype: turboquant_k8v4}}
  recommended, k8v4: {patches: [recommended], engine: {kv_cache_dtype: turboquant_k8v4}}
  stock, 4-bit: {engine: {kv_cache_dtype: turboquant_4bit_nc}}
  recommended, 4-bit: {patches: [recommended], engine: {kv_cache_dtype: turboquant_4bit_nc}}
  stock, k3v4: {engine: {kv_cache_dtype: turboquant_k3v4_nc}}
  recommended, k3v4: {patches: [recommended], engine: {kv_cache_dtype: turboquant_k3v4_nc}}
  stock, 3-bit: {engine: {kv_cache_dtype: turboquant_3bit_nc}}
  recommended, 3-bit: {patches: [recommended], engine: {kv_cache_dtype: turboquant_3bit_nc}}
rounds: 1
side_by_side: true

workloads:
  - {kind: prose, requests: 8, streams: 8}
  - {kind: code, requests: 8, streams: 8}
  - perplexity
