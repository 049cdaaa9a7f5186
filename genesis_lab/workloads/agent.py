"""The `agent` workload: a coding agent's conversation, which grows by one task with each request.

Tool calls and results are plain text in the assistant's and the user's messages, so that any chat
template takes them. Earlier replies are written ones, so that every arm gets the same prompts.
"""

import json

from genesis_lab.server.client import Message
from genesis_lab.workloads.rewrites import Exchange
from genesis_lab.workloads.source_files import FILES, SourceFile

TURNS = len(FILES)
SYSTEM_PROMPT = """\
You are a coding agent in a shop's repository. You have these tools:

- list_files(folder): lists the files under a folder.
- read_file(path): returns the text of a file.
- run(command): runs a shell command, and returns what it prints.

Call one tool at a time, as JSON between <tool_call> and </tool_call>. To change a file, reply \
with the whole new file in one code block, and it is saved. Change only what the task names."""
_OTHER_FILES = (
    "README.md",
    "gateway/go.mod",
    "gateway/limiter/limiter_test.go",
    "scanner/Makefile",
    "scanner/tests/test_ring.c",
    "tests/test_stock.py",
    "web/src/orders.ts",
    "web/tsconfig.json",
)


def _tool_use(remark: str, name: str, arguments: dict[str, str], result: str) -> list[Message]:
    call = json.dumps({"name": name, "arguments": arguments})
    return [
        {"role": "assistant", "content": f"{remark}\n<tool_call>{call}</tool_call>"},
        {"role": "user", "content": f"Result of {name}:\n{result}"},
    ]


def _task(file: SourceFile, ticket: str, lists_files: bool) -> list[Message]:
    """Returns the messages from the user's task to the last tool result before the reply."""
    task = f"Ticket {ticket}: the tests of {file.path} fail. Make these changes:"
    messages: list[Message] = [{"role": "user", "content": f"{task}\n{file.instructions}"}]
    if lists_files:
        listing = "\n".join(sorted([*_OTHER_FILES, *(source.path for source in FILES)]))
        messages += _tool_use("I will look around first.", "list_files", {"folder": "."}, listing)
    failure = f"{file.test_error}\nexit status 1"
    messages += _tool_use("I will run the tests.", "run", {"command": file.test_command}, failure)
    content = (
        f"{file.fenced(file.text)}\n\n"
        "Repeat the whole file with the ticket's changes, in one code block. Do not explain it."
    )
    remark = f'They fail with "{file.test_error}". I will read {file.path}.'
    return messages + _tool_use(remark, "read_file", {"path": file.path}, content)


def _conversation_and_turn(request: int, streams: int) -> tuple[int, int]:
    """Each stream has a conversation of its own, and begins another after its last turn."""
    if request < 0:
        # A warm-up must not put a timed request's prompt in the prefix cache.
        return request, 0
    step, stream = divmod(request, streams)
    finished, turn = divmod(step, TURNS)
    return finished * streams + stream, turn


def exchange(request: int, streams: int) -> Exchange:
    conversation, last_turn = _conversation_and_turn(request, streams)
    messages: list[Message] = [{"role": "system", "content": SYSTEM_PROMPT}]
    for turn in range(last_turn + 1):
        file = FILES[(conversation + turn) % len(FILES)]
        # The ticket's number keeps two conversations from sharing more than the system prompt.
        messages += _task(file, f"{500 + conversation}-{turn + 1}", lists_files=turn == 0)
        messages.append({"role": "assistant", "content": file.fenced(file.edited_text)})
    return Exchange(messages[:-1], messages[-1]["content"])
