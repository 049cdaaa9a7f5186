# Predicted: It fits on 2 x 24 GB, with up to 262,144 tokens per request. No run here has these
# settings: the lengths come from the memory model. A card without a name counts as SM 8.6, like an
# RTX 3090. This checkpoint was neither loaded nor read: `genesis-lab recommend` sizes it from its
# own config. `make figures` writes this file.
study: cliff
title: Do the predicted long-context settings hold on 2 x 24 GB?
model: Lorbus/Qwen3.6-27B-int4-AutoRound
device: cuda
engine:
  max_model_len: 262144
  kv_cache_dtype: auto
  speculative_config: {method: mtp, num_speculative_tokens: 3}
  tensor_parallel_size: 2
  max_num_seqs: 1
  max_num_batched_tokens: 4128
  gdn_prefill_backend: triton
  enable_prefix_caching: false
  language_model_only: true
  reasoning_parser: qwen3
  tool_call_parser: qwen3_coder
  enable_auto_tool_choice: true
arms:
  recommended:
    patches: [recommended]
probes: [all]
