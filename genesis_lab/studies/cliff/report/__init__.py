"""A cliff's sentences, tables, frames and figure."""
