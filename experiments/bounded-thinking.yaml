# Runs anywhere: on a GPU if there is one, else on the CPU. The idea is club-3090's recipe of the
# same name. docs/bounded-thinking.md has the settings for a reasoning model.
study: ablation
title: What does a thinking budget save in time, and cost in right answers?
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  max_model_len: 1024
  max_num_seqs: 8
  # SmolLM2 has no thinking markers, so its whole reply counts as thinking until the budget is spent.
  reasoning_config:
    reasoning_start_str: "<|im_start|>assistant\n"
    reasoning_end_str: "\nAnswer: ["

sweep:
  request.thinking_token_budget: [null, 0, 24, 64]
rounds: 2

workloads:
  # It would ramble on after the bracket.
  - {kind: arithmetic, requests: 10, output_tokens: 192, request: {stop: "]"}}
