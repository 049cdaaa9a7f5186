"""Random replies in which well-formed calls stand among the text that coding agents write."""

import json
import random
from typing import NamedTuple

from genesis_lab.patches.serving.qwen3_parser_demo import call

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
EXAMPLE = call("bash", command="rm -rf build")

# Whatever these open, they close.
TIDY = (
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
ODD = (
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
QUOTED = (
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


def _text(rng, kinds, most):
    return rng.choice(("\n", "\n\n")).join(rng.choices(kinds, k=rng.randint(0, most)))


def _call(rng, file_kinds):
    arguments = {
        "write_file": {"path": "doc.md", "content": _text(rng, file_kinds, 3)},
        "bash": {"command": rng.choice(("ls", "echo `date`", "cat <<E\n```\nE")), "timeout": 5},
        "style": {"display": rng.choice(("none", "NONE", "block"))},
        "status": {},
    }
    name = rng.choice(("write_file", *arguments))
    texts = {key: str(value) for key, value in arguments[name].items()}
    return call(name, **texts), [name, arguments[name]]


def random_reply(seed):
    """It has one right reading: no example follows an odd fence, and no later text closes two."""
    rng = random.Random(seed)
    has_examples = rng.random() < 0.4
    before_kinds = TIDY + (QUOTED * 2 if has_examples else ODD * 2)
    file_kinds = TIDY + ODD + (QUOTED * 3 if rng.random() < 0.3 else ())
    written = [_call(rng, file_kinds) for _ in range(rng.randint(1, 3))]
    block, calls = "\n".join(text for text, _ in written), [meant for _, meant in written]
    reasoning, before = _text(rng, before_kinds, 2), _text(rng, before_kinds, 3)
    if rng.random() < 0.15:
        return Reply(f"{reasoning}\n{block}" + rng.choice(("", "\n</think>")), reasoning, "", calls)
    if before.endswith("."):
        before += rng.choice(("\n\n", "\n", " ", ""))
    else:
        before += "\n\n"
    may_go_on = sum(before.count(odd) for odd in ODD) <= 1
    after = "\n" + _text(rng, TIDY, 2) if may_go_on and rng.random() < 0.4 else ""
    output = f"{reasoning}\n</think>\n\n{before}{block}{after}"
    return Reply(output, reasoning, before + after, calls)


def is_right(reply, got):
    """The calls must match exactly, and the text word for word."""
    return (
        json.dumps(got["calls"]) == json.dumps(reply.calls)
        and got["reasoning"].strip() == reply.reasoning.strip()
        and got["content"].split() == reply.content.split()
    )
