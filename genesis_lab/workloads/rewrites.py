"""The `copy` and `edit` workloads: a source file is to be written back, as it is or changed."""

from dataclasses import dataclass

from genesis_lab.server.client import Message
from genesis_lab.workloads.source_files import FILES


@dataclass(frozen=True)
class Exchange:
    """A chat that awaits the assistant, and the right reply to it."""

    messages: list[Message]
    answer: str


def copy(request: int) -> Exchange:
    file = FILES[request % len(FILES)]
    question = (
        f"Here is the file {file.path}:\n\n{file.fenced(file.text)}\n\n"
        "Repeat the whole file exactly as it is, in one code block. Do not explain it."
    )
    return Exchange([{"role": "user", "content": question}], file.fenced(file.text))


def edit(request: int) -> Exchange:
    file = FILES[request % len(FILES)]
    question = (
        f"Here is the file {file.path}:\n\n{file.fenced(file.text)}\n\n"
        f"Make these changes:\n{file.instructions}\n\n"
        "Repeat the whole file with those changes, in one code block. Do not explain it."
    )
    return Exchange([{"role": "user", "content": question}], file.fenced(file.edited_text))
