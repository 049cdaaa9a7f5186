"""The few best tokens of a large vocabulary, and the cut of top-k and top-p."""
