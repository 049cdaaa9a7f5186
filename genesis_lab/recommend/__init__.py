"""Settings and patches for a model, its GPUs and a purpose, each with its evidence."""
