"""Users' launch files: reading them, importing them as experiments, and exporting a result."""
