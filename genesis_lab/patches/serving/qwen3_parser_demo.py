"""Shows what a client is sent for a given output of the model, which P61c and P15 change."""

import json

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "save_note",
            "parameters": {
                "type": "object",
                "properties": {
                    "text": {"type": "string"},
                    "labels": {"type": "array"},
                    "days": {"type": ["integer", "null"]},
                },
            },
        },
    }
]


def format_call(name: str, **arguments: str) -> str:
    """Returns a tool call as Qwen3's chat template writes it."""
    body = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in arguments.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def show_replies(*outputs: str) -> str:
    """Returns each output of the model beside what a streaming client gets for it."""
    from genesis_lab.patches.serving._replay import Replay

    replay = Replay()
    return "\n\n".join(
        f"The model wrote {json.dumps(output)}\n"
        f"The client got  {json.dumps(replay.streamed_reply(output, tools=TOOLS))}"
        for output in outputs
    )


def show_tags_in_text() -> str:
    mentioned_tag = "No <tool_call> is needed.</think>It is 42."
    tag_in_value = "Saving.</think>" + format_call("save_note", text="End with </function> last.")
    return show_replies(mentioned_tag, tag_in_value)


def show_python_values() -> str:
    call = format_call("save_note", labels="['sea', 'sky']", days="None")
    return show_replies(f"Saving.</think>{call}")
