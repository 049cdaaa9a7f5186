"""Each patch's fault or cost on vLLM's own code, without a server. Importing these is cheap."""
