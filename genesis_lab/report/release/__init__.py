"""Several runs as release notes: their findings, figures and numbers."""
