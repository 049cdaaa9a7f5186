"""Studies are pure: given the trials so far, they name the next jobs."""
