"""PowerShell scripts and batch files."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from genesis_lab.deployments.bash.quoting import Word
from genesis_lab.deployments.porting import spellings
from genesis_lab.deployments.porting.in_place.dialect import Dialect, each_then_all

_PLAIN_WORD = re.compile(r"[\w./:=+-]+")


class _WindowsScript(Dialect, ABC):
    # PowerShell's releases disagree on how a double quote reaches a program.
    passes_json = False

    @abstractmethod
    def _assignment(self, name: str, value: str) -> str:
        """Returns the statement that sets an environment variable."""

    @abstractmethod
    def _assignment_pattern(self, name: str) -> str:
        """Returns a pattern for the start of such a statement."""

    def assignments(self, text: str, name: str, value: str | None) -> Iterator[str]:
        pattern = rf"(?im)^[ \t]*(?P<statement>{self._assignment_pattern(re.escape(name))}.*)\n"
        old = list(re.finditer(pattern, text))
        if value is None:
            yield from each_then_all(text, [(*match.span(), "") for match in old])
        # An empty value removes a variable on Windows.
        statement = self._assignment(name, value or "")
        yield from each_then_all(text, [(*match.span("statement"), statement) for match in old])
        for words in self.commands(text):
            start = words[0].start
            is_in_array = words[0].text.startswith(("'", '"'))
            if not is_in_array and re.search(r"vllm|\bserve\b", text[start : words[-1].end]):
                line_start = text.rfind("\n", 0, start) + 1
                line = text[line_start:start]
                indent = line.removesuffix(line.lstrip())
                yield f"{text[:line_start]}{indent}{statement}\n{text[line_start:]}"
        if value and spellings.needs_no_quotes(value) and re.search(r"(?i)\bwsl\b", text):
            # Windows' variables do not reach a command within WSL.
            wrapper = f"env {name}={value} "
            programs = re.finditer(r"[^\s\"']*(?:vllm serve|python[\d.]* -m vllm)", text)
            yield from each_then_all(text, [(m.start(), m.start(), wrapper) for m in programs])


def _single_quoted(word: str) -> str:
    return "'" + word.replace("'", "''") + "'"


class PowerShell(_WindowsScript):
    separators = ","

    def quote(self, word: str) -> str:
        return word if _PLAIN_WORD.fullmatch(word) else _single_quoted(word)

    def join(self, words: Sequence[str], like: Word) -> str:
        if like.text.startswith(("'", '"')):
            # Most likely an array, in which a bare word would be a command.
            return ", ".join(map(_single_quoted, words))
        return super().join(words, like)

    def _assignment(self, name: str, value: str) -> str:
        return f"$env:{name} = {_single_quoted(value)}"

    def _assignment_pattern(self, name: str) -> str:
        return rf"\$env:{name} *="


class Batch(_WindowsScript):
    def quote(self, word: str) -> str:
        escaped = word.replace("%", "%%").replace('"', '\\"')
        return word if _PLAIN_WORD.fullmatch(word) else f'"{escaped}"'

    def _assignment(self, name: str, value: str) -> str:
        escaped = value.replace("%", "%%")
        return f'set "{name}={escaped}"'

    def _assignment_pattern(self, name: str) -> str:
        return rf'@?set "?{name}='
