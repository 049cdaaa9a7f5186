"""Patch toggles, Triton kernels and ablation notebooks for stock vLLM."""
