"""What the studies that boot `vllm serve` share: arms, boots and their trials."""
