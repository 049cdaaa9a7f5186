# Predicted: It probably fits on 1 x 24 GB, with up to 262,144 tokens per request. No run here has
# these settings: the lengths come from the memory model. With turboquant_3bit_nc and MTP, a server
# answered a 262,000-token prompt in the recorded run cliff-27b-recommended: this model's shape with
# dummy 4-bit weights and no parsers, on NVIDIA H100 80GB HBM3 with 23.3 GiB left free. With heavier
# weights or a busier GPU, only 253,440 tokens fit. If vLLM refuses the length, --max-model-len=auto
# takes the longest that boots. A card without a name counts as SM 8.6, like an RTX 3090. This
# checkpoint was neither loaded nor read: `genesis-lab recommend` sizes it from its own config.
# `make figures` writes this file.
study: cliff
title: Do the predicted long-context settings hold on 1 x 24 GB?
model: Lorbus/Qwen3.6-27B-int4-AutoRound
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
