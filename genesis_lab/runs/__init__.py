"""The experiment file, the run folder, and the executor that fills one from the other."""
