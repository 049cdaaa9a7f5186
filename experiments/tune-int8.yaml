study: tuning
title: Which tiles suit the INT8 product? (GL7)
kernel: int8-product
model: synthetic:qwen3.6-27b
rows: [4128]
