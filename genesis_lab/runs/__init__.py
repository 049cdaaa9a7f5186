"""What every study shares when it measures: the experiment, the run folder and the executor."""
