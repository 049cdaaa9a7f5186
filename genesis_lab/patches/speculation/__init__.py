"""Patches to speculative decoding."""
