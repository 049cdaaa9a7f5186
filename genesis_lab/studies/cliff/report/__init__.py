"""A cliff's sentences, tables and figure."""
