# Runs anywhere: on a GPU if there is one, else on the CPU.
study: ablation
title: Does adaptive depth (P77) repair the cost of n-gram speculation?
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  max_model_len: 1024
  max_num_seqs: 8
  speculative_config:
    method: ngram
    num_speculative_tokens: 5
    prompt_lookup_min: 2
    prompt_lookup_max: 4
  # Small enough for both arms to boot side by side.
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.2

patches: [P77]
rounds: 3
side_by_side: true

workloads:
  - {kind: prose, requests: 1, output_tokens: 48}
  - {kind: code, requests: 1, output_tokens: 48}
