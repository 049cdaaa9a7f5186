# Needs a GPU. The arms share it, so their speeds mean little.
study: ablation
title: Is the output of a tiny hybrid model right with GL3 and a DFlash drafter?
model: synthetic:tiny-hybrid
device: cuda
consumer_kernels: true

engine:
  speculative_config: {method: dflash, model: "synthetic:tiny-dflash", num_speculative_tokens: 7}
  max_model_len: 2048
  max_num_seqs: 4
  kv_cache_memory_bytes: 536870912
  gpu_memory_utilization: 0.01

arms:
  BF16 cache: {patches: [recommended]}
  TurboQuant cache: {patches: [recommended], engine: {kv_cache_dtype: turboquant_k8v4}}
rounds: 1
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 600, requests: 8, output_tokens: 64}
  - {kind: length, prompt_tokens: 100, requests: 8, output_tokens: 64, streams: 4}
