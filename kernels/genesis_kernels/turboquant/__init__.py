"""Attention straight from a TurboQuant cache."""
