"""From a user's launch to an experiment, and back."""
