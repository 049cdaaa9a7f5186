"""`genesis-lab frames`."""

from pathlib import Path


def frames(runs: list[Path], out: Path) -> None:
    """Write the tables of one or more runs as CSV files."""
    raise NotImplementedError
