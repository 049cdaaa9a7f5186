"""Patches to attention over a TurboQuant cache."""
