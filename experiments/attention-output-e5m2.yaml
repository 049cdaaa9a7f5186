# Needs a GPU, and FlashInfer, which is stock's only reader of this format.
# The arms share the GPU, so their speeds mean little.
study: ablation
title: On real weights, is GL3 right with an e5m2 cache when it verifies drafts?
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cuda
consumer_kernels: true

engine:
  kv_cache_dtype: fp8_e5m2
  speculative_config:
    method: ngram
    num_speculative_tokens: 3
    prompt_lookup_min: 2
    prompt_lookup_max: 4
  max_model_len: 4096
  max_num_seqs: 4
  max_num_batched_tokens: 1024
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.01

arms:
  stock: {}
  GL3: {patches: [GL3]}
rounds: 1
side_by_side: true

workloads:
  - {kind: prose, requests: 4, output_tokens: 128}
  - {kind: code, requests: 4, output_tokens: 128, streams: 4}
  - {kind: needle, prompt_tokens: 2100, requests: 4, output_tokens: 32, streams: 2}
  - perplexity
