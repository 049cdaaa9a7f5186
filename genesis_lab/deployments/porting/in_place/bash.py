"""A bash script, whose own parser finds its commands."""

import re
import shlex
from collections.abc import Iterator

from genesis_lab.deployments.bash import syntax
from genesis_lab.deployments.porting import script_edits, word_edits
from genesis_lab.deployments.porting.in_place.dialect import Dialect, each_then_all
from genesis_lab.deployments.porting.word_edits import Place, bare

_START_UNDER_SUDO = re.compile(r"\bsudo\b(?:\\\n|[^\n;&|])*(?:\bserve\b|vllm\.entrypoints)")


def _starts(script: str) -> list[syntax.Simple]:
    return list(filter(script_edits.is_start, syntax.parse(script).commands))


def _top_level_commands(script: str) -> list[syntax.Simple]:
    return [c for c in syntax.parse(script).body.commands if isinstance(c, syntax.Simple)]


def _without_assignments(script: str, name: str) -> Iterator[str]:
    """Deletes them where that is safe. A branch or a function must keep a command."""
    commands = script_edits.assignments_to(script, name)
    if all(command in _top_level_commands(script) for command in commands):
        yield word_edits.remove(script, [[command.whole] for command in commands])
    yield script_edits.disable(script, commands)


def _with_new_assignment(script: str, assignment: str) -> Iterator[str]:
    """Adds it after the script's exports, to the command that starts vLLM, or else at the top."""
    if _START_UNDER_SUDO.search(script):
        return  # It would not pass the variable on.
    starts = _starts(script)
    first_start = min((start.whole.start for start in starts), default=len(script))
    exports = [
        command.whole.end
        for command in _top_level_commands(script)
        if command.whole.text.startswith("export ") and command.whole.end < first_start
    ]
    if exports and (line_end := script.find("\n", exports[-1], first_start)) >= 0:
        yield word_edits.apply(script, [(line_end, line_end, f"\nexport {assignment}")])
    edits = []
    for start in starts:
        position = start.whole.start
        indent = script[:position].rpartition("\n")[2]
        has_own_line = "\\\n" in start.whole.text and not indent.strip()
        edits.append((position, position, assignment + (f" \\\n{indent}" if has_own_line else " ")))
    yield from each_then_all(script, edits)
    if first_code := re.search(r"(?m)^(?![ \t]*(#|set |$))", script):
        position = first_code.start()
        yield word_edits.apply(script, [(position, position, f"export {assignment}\n")])


class Bash(Dialect):
    def is_valid(self, text: str) -> bool:
        return syntax.parse(text).is_valid

    def always_counts(self, text: str, words: Place) -> bool:
        commands = [*_starts(text), *_top_level_commands(text)]
        return any(c.whole.start <= words[0].start < c.whole.end for c in commands)

    def commands(self, text: str) -> list[Place]:
        return [words for words in script_edits.word_lists(text) if words]

    def assignments(self, text: str, name: str, value: str | None) -> Iterator[str]:
        is_assignment = re.compile(rf"{re.escape(name)}=").match
        words = [w for words in self.word_lists(text) for w in words if is_assignment(bare(w))]
        if value is None:
            yield from _without_assignments(text, name)
            yield from (word_edits.remove(text, [[word]]) for word in words)
            yield script_edits.prefix_starts(text, shlex.join(["env", "-u", name]))
            return
        assignment = f"{name}={shlex.quote(value)}"
        yield from each_then_all(text, [(word.start, word.end, assignment) for word in words])
        yield from _with_new_assignment(text, assignment)
        yield script_edits.prefix_starts(text, f"env {assignment}")
