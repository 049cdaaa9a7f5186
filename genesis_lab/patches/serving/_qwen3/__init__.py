"""The reader of Qwen3's reasoning and tool calls behind P61c and P15."""
