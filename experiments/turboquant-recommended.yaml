study: ablation
title: Is the output right under the recommended patches, in full CUDA graphs?
model: synthetic:tiny-dense
device: cuda

engine:
  kv_cache_dtype: turboquant_3bit_nc
  speculative_config:
    method: ngram
    num_speculative_tokens: 3
    prompt_lookup_min: 1
    prompt_lookup_max: 3
  max_model_len: 1024
  max_num_seqs: 4
  # Splits the prompts over steps, so that both paths of continued prefill read our KV cache.
  max_num_batched_tokens: 144
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.05

arms:
  3-bit: {patches: [recommended]}
  k8v4: {patches: [recommended], engine: {kv_cache_dtype: turboquant_k8v4}}
  3-bit, sparse values:
    patches: [recommended, PN26b, P67c]
    env: {GENESIS_PN26_SPARSE_V_MIN_CTX: 0, GENESIS_P67_SPARSE_V_MIN_CTX: 0, GENESIS_P67_SPARSE_V_THRESHOLD: 0.01}
rounds: 1
side_by_side: true

workloads:
  - {kind: length, prompt_tokens: 200, requests: 12, output_tokens: 64}
  - {kind: length, prompt_tokens: 290, requests: 12, output_tokens: 24}
