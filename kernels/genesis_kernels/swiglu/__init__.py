"""The activation of a feed-forward layer, without a buffer of its own."""
