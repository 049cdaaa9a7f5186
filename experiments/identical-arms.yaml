# Needs no GPU. Run it on your own machine to see how much its boots differ.
study: ablation
title: Do two identical arms look different?
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  max_model_len: 512

arms:
  stock: {}
  stock again: {}
rounds: 4

workloads:
  - {kind: prose, requests: 2, output_tokens: 32}
