# Copy this, and set your own model, lengths and threshold. It needs real weights and a GPU.
study: ablation
title: Do sparse values gain speed, and keep the needles?
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cuda

engine:
  kv_cache_dtype: turboquant_k8v4
  max_model_len: 8192
  max_num_seqs: 1
env: {GENESIS_PN26_SPARSE_V_MIN_CTX: 0}

# With speculation, use P67c and GENESIS_P67_SPARSE_V_* instead.
arms:
  dense: {patches: [P40]}
  threshold 0.001: {patches: [PN26b], env: {GENESIS_PN26_SPARSE_V_THRESHOLD: 0.001}}
  threshold 0.01: {patches: [PN26b], env: {GENESIS_PN26_SPARSE_V_THRESHOLD: 0.01}}
  10 over the length: {patches: [PN26b], env: {GENESIS_PN26_SPARSE_V_SCALE_FACTOR: 10}}
rounds: 3

workloads:
  - {kind: needle, prompt_tokens: 2048, requests: 5, output_tokens: 128}
  - {kind: needle, prompt_tokens: 8000, requests: 5, output_tokens: 128}
