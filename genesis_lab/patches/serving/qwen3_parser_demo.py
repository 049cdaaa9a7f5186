"""What a client is sent for a given output of the model."""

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


def call(name: str, **values: str) -> str:
    """As the chat template writes one."""
    body = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in values.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


MENTIONED_TAG = "No <tool_call> is needed.</think>It is 42."
TAG_IN_VALUE = "Saving.</think>" + call("save_note", text="End with </function> last.")
PYTHON_VALUES = "Saving.</think>" + call("save_note", labels="['sea', 'sky']", days="None")
STOPPED_AT_CALL = "I will save it.</think><tool_call>"


def show(*outputs: str) -> str:
    from genesis_lab.patches.serving._replay import Replay

    replay = Replay()
    return "\n\n".join(
        f"The model wrote {json.dumps(output)}\n"
        f"The client got  {json.dumps(replay.reply(output, tools=TOOLS))}"
        for output in outputs
    )
