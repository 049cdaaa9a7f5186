"""Prefill of the gated delta rule, the recurrence of Qwen3.5's and 3.6's linear attention."""
