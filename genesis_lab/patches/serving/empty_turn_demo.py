"""Shows what a client is sent when the model stops just as a call begins, which P107 changes."""

from genesis_lab.patches.serving.qwen3_parser_demo import show_replies


def show_stop_at_call() -> str:
    return show_replies("I will save it.</think><tool_call>")
