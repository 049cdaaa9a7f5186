study: ablation
title: Is the output of a tiny dense model right when a prompt spans several steps?
model: synthetic:tiny-dense
device: cuda

engine:
  kv_cache_dtype: turboquant_3bit_nc
  max_model_len: 4096
  max_num_seqs: 4
  max_num_batched_tokens: 640
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.05

arms:
  recommended:
    patches: [recommended]
    # Windows of 512 tokens, so that a cached prefix spans several.
    env: {GENESIS_P38_WINDOW_MIB: 0.5}
rounds: 1

# The first prompt's last step attends in windows. The second's reads the cache directly.
workloads:
  - {kind: length, prompt_tokens: 2300, requests: 16, output_tokens: 32}
  - {kind: length, prompt_tokens: 1350, requests: 16, output_tokens: 32}
