"""Compiles, checks and times kernels in worker processes, so that a fault costs one candidate."""
