"""The `genesis-lab` command."""
