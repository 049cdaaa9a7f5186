# Predicted: It barely fits, if at all, on 1 x 24 GB, with up to 262,144 tokens per request. No run
# here has these settings: the lengths come from the memory model. With heavier weights or a busier
# GPU, it does not fit. If vLLM refuses the length, --max-model-len=auto takes the longest that
# boots. A card without a name counts as SM 8.6, like an RTX 3090. It assumes 4-bit weights in every
# layer. This checkpoint was neither loaded nor read: `genesis-lab recommend` sizes it from its own
# config. `make figures` writes this file.
study: cliff
title: Do the predicted long-context settings hold on 1 x 24 GB?
model: Intel/Qwen3.6-35B-A3B-int4-mixed-AutoRound
device: cuda
engine:
  max_model_len: 262144
  kv_cache_dtype: turboquant_4bit_nc
  speculative_config: {method: mtp, num_speculative_tokens: 3}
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
