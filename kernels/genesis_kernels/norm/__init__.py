"""A residual connection and the RMS norm after it, for the few rows of a decode step."""
