study: tuning
title: Which launch of vLLM's Triton experts is fastest? (P24)
kernel: moe
model: synthetic:qwen3.6-35b
formats: [bf16]
rows: [1, 4]
