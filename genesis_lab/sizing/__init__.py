"""The memory model behind `genesis-lab fit`. Its arithmetic is tested against vLLM's."""
