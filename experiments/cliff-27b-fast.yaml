study: cliff
title: Under fast, does the 27B shape still serve its full context within 24 GB?
model: synthetic:qwen3.6-27b
device: cuda
dummy_weights: true
synthetic_acceptance: 3.2
card_gib: 23.3
consumer_kernels: true

engine:
  kv_cache_dtype: turboquant_3bit_nc
  speculative_config: {method: mtp, num_speculative_tokens: 3}
  max_num_seqs: 1
  max_num_batched_tokens: 4128
  enable_prefix_caching: false
  gdn_prefill_backend: triton
  max_model_len: 262144

arms:
  fast: {patches: [fast]}
target: 262000
output_tokens: 128
ceilings: [prompt]
refine: 0
