# Needs no GPU. The KV caches are so small that a real server refuses a long context.
study: cliff
title: How long a context does SmolLM2 admit and serve with a small cache?
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  max_num_seqs: 4

cache_gib: [0.03, 0.05]
resolution: 128
ceilings: [boot, prompt, chat, concurrent]
probes: all
soak_minutes: 1
