study: cliff
title: Where the cache needs their memory, do the cheap heads step aside?
model: synthetic:qwen3.6-27b
device: cuda
dummy_weights: true
synthetic_acceptance: 3.2
# Room for the full context, but not for the 4-bit head beside it.
card_gib: 22.4

engine:
  kv_cache_dtype: turboquant_3bit_nc
  speculative_config: {method: mtp, num_speculative_tokens: 3}
  max_num_seqs: 1
  max_num_batched_tokens: 4128
  enable_prefix_caching: false
  gdn_prefill_backend: triton
  max_model_len: 262144

arms:
  recommended: {patches: [recommended]}
target: 262000
output_tokens: 128
repeats: 1
confirm: false
ceilings: [prompt]
refine: 0
