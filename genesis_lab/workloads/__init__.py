"""Builds prompts, times them, and checks their outputs."""
