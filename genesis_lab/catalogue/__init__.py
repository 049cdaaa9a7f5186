"""What a patch is, and which ones an environment asks for. Imports neither torch nor vLLM."""
