"""Patches to the API server: requests, parsing and responses."""
