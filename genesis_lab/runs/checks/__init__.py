"""The output check and the perplexity, for every study that times workloads."""
