# For your own server: genesis-lab run tune-paged-attention --model MODEL --formats fp8_e4m3
study: tuning
title: Which launch of our attention over stock's pages is fastest?
kernel: attention
model: synthetic:qwen3.6-27b
formats: [bfloat16, fp8_e4m3]
# One row is a decode step, and four rows verify three drafts.
rows: [1, 4]
