# Needs a GPU: Marlin is not a Triton kernel. End `rows` with your max_num_batched_tokens.
study: tuning
title: From how many tokens is INT8 faster than Marlin? (GL7)
kernel: int8-switch
model: synthetic:qwen3.6-27b
rows: [128, 192, 256, 384, 512, 1024, 4128]
