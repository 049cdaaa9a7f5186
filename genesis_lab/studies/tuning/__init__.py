"""The tuning study, which finds the fastest launch settings of a kernel on one GPU."""
