# Needs a GPU. The arms share it, so their speeds mean little. A random model falls into loops and
# out of them, so its long blocks are accepted in full, in part and not at all.
study: ablation
title: Is the output of a tiny hybrid model right when it verifies long blocks with one state?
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
  GL13: {patches: [GL13]}
  recommended and GL8: {patches: [recommended, GL8]}
rounds: 1
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 300, requests: 8, output_tokens: 256}
  - {kind: length, prompt_tokens: 100, requests: 8, output_tokens: 256, streams: 2}
