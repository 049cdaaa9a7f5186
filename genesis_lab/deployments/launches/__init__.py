"""How users start vLLM: compose files, scripts and their flags."""
