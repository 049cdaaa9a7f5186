# Its config is that of benchmarks/launches/smollm2-ngram.sh.
study: optimize
title: What is the fastest config for SmolLM2 on a CPU?
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cpu

engine:
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  speculative_config: {method: ngram, num_speculative_tokens: 8, prompt_lookup_min: 1, prompt_lookup_max: 2}
  max_model_len: 1024
  kv_cache_memory_bytes: 134217728
  dtype: float32
  enforce_eager: true
  compilation_config: {custom_ops: [none]}
  enable_auto_tool_choice: true
  tool_call_parser: hermes

requests_at_once: 1
boots: 18
soak_minutes: 0.5
