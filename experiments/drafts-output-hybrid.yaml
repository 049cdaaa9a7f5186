# Needs a GPU. The arms share it, so their speeds mean little.
study: ablation
title: Is the output of a tiny hybrid model right when it verifies MTP's drafts?
model: synthetic:tiny-hybrid-mtp
device: cuda
consumer_kernels: true

engine:
  speculative_config: {method: mtp, num_speculative_tokens: 3}
  max_model_len: 2048
  max_num_seqs: 4
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.02

arms:
  BF16 cache: {patches: [recommended]}
  FP8 cache:
    patches: [recommended]
    engine: {kv_cache_dtype: fp8, attention_config: {backend: TRITON_ATTN}}
rounds: 1
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 300, requests: 8, output_tokens: 64}
  - {kind: length, prompt_tokens: 100, requests: 8, output_tokens: 64, streams: 4}
