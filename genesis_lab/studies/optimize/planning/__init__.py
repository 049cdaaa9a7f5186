"""Decides what to boot next. It knows configs and their outcomes, and nothing of servers."""
