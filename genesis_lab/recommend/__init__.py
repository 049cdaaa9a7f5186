"""Settings and patches for a model, a card and a purpose, each with its evidence."""
