# Needs a GPU, and an INT4 checkpoint. This makes one:
#   python benchmarks/int4_checkpoint.py HuggingFaceTB/SmolLM2-135M-Instruct runs/smollm2-135m-int4
# For a model of your own, remove `side_by_side`, the two memory options and GENESIS_GL7_MIN_ROWS.
study: ablation
title: With INT8 prefill, is the output still right on real weights? (GL7)
model: runs/smollm2-135m-int4
device: cuda
consumer_kernels: true

engine:
  max_model_len: 4096
  max_num_seqs: 4
  max_num_batched_tokens: 2048
  kv_cache_memory_bytes: 268435456
  gpu_memory_utilization: 0.02

# These layers are too small for GL7 to take by itself.
arms:
  stock: {}
  fast: {patches: [fast], env: {GENESIS_GL7_MIN_ROWS: 32}}
rounds: 1
side_by_side: true

workloads:
  - {kind: prose, requests: 4, output_tokens: 128}
  - {kind: needle, prompt_tokens: 3000, requests: 8, output_tokens: 32, streams: 4}
  - perplexity
