study: tuning
title: Which launch of our GDN prefill is fastest on this card?
kernel: gdn-prefill
model: synthetic:qwen3.6-27b
