"""Server logs."""
