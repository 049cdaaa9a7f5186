# The packaged tuning table comes from this run on an H100.
study: tuning
title: How far ahead should the TurboQuant kernel fetch, and in how many splits?
kernel: tq-attention
model: synthetic:qwen3.6-35b
tensor_parallel: [1, 2]
formats: [k8v4, 4bit_nc, k3v4_nc, 3bit_nc]
rows: [1, 4]
# Fixed at the tile size, rows and warps that win in tune-attention.
grid:
  tile_tokens: 64
  max_rows: 32
  warps: 4
  stages: [3, 5]
  programs_per_multiprocessor: [1, 2, 3]
finalists: 3
allow_spills: false
