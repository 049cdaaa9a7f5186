study: cliff
title: Where does stock die on the 27B shape, within 24 GB?
model: synthetic:qwen3.6-27b
device: cuda
dummy_weights: true
synthetic_acceptance: 3.2
card_gib: 23.3

engine:
  kv_cache_dtype: turboquant_3bit_nc
  speculative_config: {method: mtp, num_speculative_tokens: 3}
  max_num_seqs: 1
  max_num_batched_tokens: 4128
  enable_prefix_caching: false
  gdn_prefill_backend: triton
  # Stock's output is wrong under full CUDA graphs.
  compilation_config: {cudagraph_mode: PIECEWISE}

cache_gib: [2.77, 2.93, 3.03]
ceilings: [prompt]
refine: 0
