"""What a run of `optimize` shows: its findings, tables, figure and frames."""
