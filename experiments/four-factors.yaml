# Needs no GPU. It takes 16 boots, and one more for the reference.
study: ablation
title: Which of four changes matter to SmolLM2, and do any of them interact?
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  max_model_len: 512

design: screening
factors:
  n-gram drafts:
    engine:
      speculative_config: {method: ngram, num_speculative_tokens: 5, prompt_lookup_max: 3}
  P77: {patches: [P77]}
  no prefix cache: {engine: {enable_prefix_caching: false}}
  quiet log: {env: {VLLM_LOGGING_LEVEL: WARNING}}

workloads:
  - {kind: prose, requests: 2, output_tokens: 24, warm_ups: 1}
