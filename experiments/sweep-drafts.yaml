# Runs anywhere: on a GPU if there is one, else on the CPU.
study: ablation
title: How many n-gram drafts are fastest, with and without adaptive depth (P77)?
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  max_model_len: 1024
  max_num_seqs: 8
  speculative_config: {method: ngram, prompt_lookup_min: 2, prompt_lookup_max: 4}

patches: [P77]
sweep:
  speculative_config.num_speculative_tokens: [1, 3, 5]
rounds: 2

workloads:
  - {kind: code, requests: 2, output_tokens: 48}
