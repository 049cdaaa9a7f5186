"""Patches to attention and its KV cache."""
