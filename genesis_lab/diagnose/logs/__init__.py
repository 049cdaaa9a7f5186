"""Reads vLLM server logs, and says how each boot ended."""
