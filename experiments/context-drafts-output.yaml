# Needs a GPU. The arms share it, so their speeds mean little.
study: ablation
title: With drafts from the context, is the output still right on real weights?
model: HuggingFaceTB/SmolLM2-360M-Instruct
device: cuda
consumer_kernels: true

engine:
  revision: a10cc1512eabd3dde888204e902eca88bddb4951
  speculative_config:
    method: draft_model
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    num_speculative_tokens: 3
  max_model_len: 4096
  max_num_seqs: 4
  max_num_batched_tokens: 2048
  kv_cache_memory_bytes: 536870912
  gpu_memory_utilization: 0.02

arms:
  drafter: {}
  drafter and GL8: {patches: [GL8]}
  recommended and GL8: {patches: [recommended, GL8]}
rounds: 1
side_by_side: true

workloads:
  - {kind: edit, requests: 4, output_tokens: 384}
  - {kind: agent, requests: 2, output_tokens: 256}
  - {kind: copy, requests: 4, output_tokens: 256, streams: 4}
  - {kind: prose, requests: 4, output_tokens: 128}
