"""Attention over stock's own pages: BF16, FP16, FP8 and INT8 caches."""
