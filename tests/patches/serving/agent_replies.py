"""Random replies in which well-formed calls stand among the text that coding agents write."""

import json
import random
from typing import NamedTuple

from genesis_lab.patches.serving.qwen3_parser_demo import format_call

PARAMETERS = {
    "write_file": {"path": {"type": "string"}, "content": {"type": "string"}},
    "bash": {"command": {"type": "string"}, "timeout": {"type": "integer"}},
    "style": {"display": {"type": ["string", "null"]}},
    "status": {},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": properties}}}
    for name, properties in PARAMETERS.items()
]
EXAMPLE = format_call("bash", command="rm -rf build")

# Whatever these open, they close.
BALANCED_TEXT = (
    "Now the next step.",
    "Run `make` and then ``a ` b``.",
    "Quick: ```make test``` does it.",
    "```python\nprint(1)\n```",
    "```\nplain\n```",
    '```js title="a.js"\nconst s = `a\n${b}`;\n```',
    "~~~sh\nls ~/src\n~~~",
    "Like so:\n~~~\n```\n~~~",
    "````md\n```bash\nmake\n```\n````",
    "```markdown\n# T\n```bash\nmake\n```\n```",
    "```markdown\n# T\n```\nmake\n```\n```",
    "1. ```bash\n   make\n   ```\n2. Save it.",
    "- Build:\n    ```\n    make\n    ```",
    "> ```c\n> int a = b < c;\n> ```",
    "Here is the code: ```python\nprint(1)\n```",
    "```python\nprint(1)```",
    "```sh\nmake\n``` And that is all.",
    "```sh\r\nmake\r\n```\r",
    'Traceback:\n  File "a.py", line 1\n    foo(bar)\n    ~~~^^^^^\nTypeError: <lambda>()',
    "    x = a[0] + b\n        ~~~~~^~~",
    "a.ts:3 - error TS2304\n3 food(1)\n  ~~~~",
    "    5 | int a = b;\n      |     ~~~",
    "Install\n~~~~~~~",
    "| a | b |\n|---|---|\n| `x` | ~~old~~ |",
    "No rule to make target `all'.",
    "It prints a lone ` here",
    "Fences start with ``` as a rule.",
    '<div class="a">1 < 2</div>',
)
# Each leaves a fence open.
UNCLOSED_FENCES = (
    "```python\nx = 1",
    "```\nx = 1",
    "x = 1\n```",
    "Output:\n~~~\nok",
    "````\n```\nok\n```",
    "```markdown\n# T\n```bash\nmake\n```",
    "```sh\nmake\n``",
    "  ```yaml\n  a: 1",
    "Open it with ```json",
)
# Examples, as a reply or a file shows them.
QUOTED_EXAMPLES = (
    f"```xml\n{EXAMPLE}\n```",
    f"So:\n~~~\n{EXAMPLE}\n{EXAMPLE}\n~~~",
    f"````md\nUse:\n```\n{EXAMPLE}\n```\n````",
    f'```python\nPROMPT = """\n{EXAMPLE}\n"""\n```',
    f"```markdown\n# T\n\n{EXAMPLE}\n\n```sh\nmake\n```\n```",
    f"Write `{EXAMPLE.replace(chr(10), '')}` there.",
    "Calls sit in `<tool_call>`, and values in `<parameter=name>`.",
)


class Reply(NamedTuple):
    output: str
    reasoning: str
    content: str
    calls: list[list]


def _random_text(rng, fragments, max_fragments):
    separator = rng.choice(("\n", "\n\n"))
    return separator.join(rng.choices(fragments, k=rng.randint(0, max_fragments)))


def _random_call(rng, file_fragments):
    """Returns a call's text, and its name and arguments as the client should get them."""
    arguments = {
        "write_file": {"path": "doc.md", "content": _random_text(rng, file_fragments, 3)},
        "bash": {"command": rng.choice(("ls", "echo `date`", "cat <<E\n```\nE")), "timeout": 5},
        "style": {"display": rng.choice(("none", "NONE", "block"))},
        "status": {},
    }
    name = rng.choice(("write_file", *arguments))
    texts = {key: str(value) for key, value in arguments[name].items()}
    return format_call(name, **texts), [name, arguments[name]]


def random_reply(seed):
    """Returns a reply that has only one correct reading.

    For that, no example follows an unclosed fence, and no later text closes two of them.
    """
    rng = random.Random(seed)
    has_examples = rng.random() < 0.4
    prose_fragments = BALANCED_TEXT + (QUOTED_EXAMPLES * 2 if has_examples else UNCLOSED_FENCES * 2)
    file_fragments = (
        BALANCED_TEXT + UNCLOSED_FENCES + (QUOTED_EXAMPLES * 3 if rng.random() < 0.3 else ())
    )
    random_calls = [_random_call(rng, file_fragments) for _ in range(rng.randint(1, 3))]
    calls_text = "\n".join(text for text, _ in random_calls)
    calls = [parsed for _, parsed in random_calls]
    reasoning = _random_text(rng, prose_fragments, 2)
    text_before = _random_text(rng, prose_fragments, 3)
    if rng.random() < 0.15:
        # The calls come inside the reasoning.
        output = f"{reasoning}\n{calls_text}" + rng.choice(("", "\n</think>"))
        return Reply(output, reasoning, "", calls)
    if text_before.endswith("."):
        text_before += rng.choice(("\n\n", "\n", " ", ""))
    else:
        text_before += "\n\n"
    allows_text_after = sum(text_before.count(fence) for fence in UNCLOSED_FENCES) <= 1
    text_after = ""
    if allows_text_after and rng.random() < 0.4:
        text_after = "\n" + _random_text(rng, BALANCED_TEXT, 2)
    output = f"{reasoning}\n</think>\n\n{text_before}{calls_text}{text_after}"
    return Reply(output, reasoning, text_before + text_after, calls)


def is_correct(reply, actual):
    """Returns whether the calls match exactly, and the text word for word."""
    return (
        json.dumps(actual["calls"]) == json.dumps(reply.calls)
        and actual["reasoning"].strip() == reply.reasoning.strip()
        and actual["content"].split() == reply.content.split()
    )
