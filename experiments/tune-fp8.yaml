# Needs SM 8.9 or newer: older GPUs cannot multiply FP8 matrices.
study: tuning
title: Which launch of vLLM's block-FP8 product is fastest for a few rows? (P81)
kernel: fp8-matmul
model: synthetic:qwen3.6-27b
rows: [8]
