"""Reads benchmark output and tables of results."""
