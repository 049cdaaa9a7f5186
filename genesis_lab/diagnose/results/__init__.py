"""Benchmark outputs and tables."""
