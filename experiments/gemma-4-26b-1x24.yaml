# Predicted: It probably fits on 1 x 24 GB, with up to 262,144 tokens per request. No run here has
# these settings: the lengths come from the memory model. With heavier weights or a busier GPU, only
# 215,680 tokens fit. If vLLM refuses the length, --max-model-len=auto takes the longest that boots.
# The config has no MTP layer. If the model has a DFlash drafter, give --drafter. A card without a
# name counts as SM 8.6, like an RTX 3090. It assumes 4-bit weights in every layer. This checkpoint
# was neither loaded nor read: `genesis-lab recommend` sizes it from its own config. `make figures`
# writes this file.
study: cliff
title: Do the predicted long-context settings hold on 1 x 24 GB?
model: cyankiwi/gemma-4-26B-A4B-it-AWQ-4bit
device: cuda
engine: {max_model_len: 262144, kv_cache_dtype: auto, max_num_seqs: 1, max_num_batched_tokens: 1024, enable_prefix_caching: false,
  language_model_only: true, reasoning_parser: gemma4, tool_call_parser: gemma4, enable_auto_tool_choice: true}
arms:
  recommended:
    patches: [recommended]
probes: [all]
