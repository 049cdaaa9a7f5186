"""Words, tables and figures, made from a run folder alone."""
