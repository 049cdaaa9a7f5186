"""Users' own files: what they say, experiments made from them, and settings to take away."""
