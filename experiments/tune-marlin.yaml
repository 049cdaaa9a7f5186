# Needs a GPU: Marlin is not a Triton kernel.
study: tuning
title: Is Marlin faster when it adds in 16 bits? (P23)
kernel: marlin
model: synthetic:qwen3.6-27b
rows: [8]
