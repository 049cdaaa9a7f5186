"""Starts, watches, queries and stops one `vllm serve`."""
