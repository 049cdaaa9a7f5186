# For your own server: genesis-lab run tune-attention --model MODEL --tensor-parallel 2 --formats k8v4
study: tuning
title: Which launch of the TurboQuant kernel is fastest?
kernel: tq-attention
model: synthetic:qwen3.6-27b
formats: [turboquant_3bit_nc]
# One row is a decode step, and four rows verify three drafts.
rows: [1, 4]
