"""Explains a user's log, results or running server."""
