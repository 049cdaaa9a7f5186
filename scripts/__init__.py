"""Rebuilds what is derived from `data/`. Run `make figures`."""
