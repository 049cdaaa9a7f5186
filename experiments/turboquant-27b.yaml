# Needs about 56 GiB of GPU memory as written. On a smaller GPU, switch side_by_side off.
study: ablation
title: How fast does the 27B shape decode from a 3-bit cache with MTP?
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
  kv_cache_memory_bytes: 3758096384
  gpu_memory_utilization: 0.3

arms:
  # Stock's output is wrong under full CUDA graphs, so the baseline uses piecewise ones.
  stock, piecewise: {engine: {compilation_config: {cudagraph_mode: PIECEWISE}}}
  P40+P67: {patches: [P40, P67]}
rounds: 3
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 4096, requests: 1, output_tokens: 256}
  - {kind: length, prompt_tokens: 32768, requests: 1, output_tokens: 256}
  - {kind: length, prompt_tokens: 131072, requests: 1, output_tokens: 256}
