# One boot per arm. vLLM sizes the KV cache itself, and logs the size even if it then refuses to start.
study: cliff
title: How much cache does each memory patch add on the 27B shape?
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
  max_model_len: 262144

arms:
  stock: {engine: {compilation_config: {cudagraph_mode: PIECEWISE}}}
  P38: {patches: [P67, P38]}
  P38, GL1: {patches: [P67, P38, GL1]}
  P38, GL1, PN59: {patches: [P67, P38, GL1, PN59]}
  P38, GL1, PN59, PN12: {patches: [P67, P38, GL1, PN59, PN12]}
target: 262000
ceilings: [boot]
confirm: false
