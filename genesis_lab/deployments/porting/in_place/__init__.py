"""Edits a script or another launcher as text, so that all else in it stays as it is written."""
