"""The gated delta net (GDN) of Qwen3.5 and 3.6: its prefill, and its convolution over drafts."""
