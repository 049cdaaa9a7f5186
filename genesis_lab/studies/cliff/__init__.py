"""The memory cliff: the longest prompt that survives at each memory setting."""
