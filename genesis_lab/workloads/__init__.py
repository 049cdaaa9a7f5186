"""Prompts, their timing, and the check on their answers."""
