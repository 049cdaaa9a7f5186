"""Compose's `${NAME:-default}` syntax, and the env files that feed it."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from genesis_lab.errors import InputError
from genesis_lab.files import read_text
from genesis_lab.privacy import masked

MAX_CHARS, MAX_TOTAL_CHARS, MAX_NESTING, MAX_ENV_BYTES = 2**16, 2**20, 20, 2**18
_DOLLAR = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(:?[-+?]|(?=\}))|\{)", re.ASCII)
_BRACES = re.compile(r"[{}]")


def limited(text: str) -> str:
    """Variables that each double the one before would fill the memory."""
    if len(text) > MAX_CHARS:
        raise InputError(f"a value expands to over {MAX_CHARS:,} characters.")
    return text


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACES.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise InputError("a `${` is never closed.")


class Variables:
    """A secret is hidden as it is looked up, so that nothing made from these can hold one."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        # The names that had no value and no default, and whether each was required.
        self.missing: dict[str, bool] = {}
        self._total = 0

    def counted(self, value: str) -> str:
        """One long value that is used many times would fill the memory too."""
        self._total += len(value)
        if self._total > MAX_TOTAL_CHARS:
            raise InputError(f"its variables expand to over {MAX_TOTAL_CHARS:,} characters.")
        return value

    def get(self, name: str) -> str | None:
        return masked(name, self.counted(self.values[name])) if name in self.values else None

    def choose(self, name: str, operator: str) -> str | None:
        """The value of `${name<operator>word}`, or None where that is the word."""
        value = self.get(name)
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            return None if is_set else ""
        if is_set or operator.endswith(("-", "=")):
            return value if is_set else None
        self.missing[name] = self.missing.get(name) or operator.endswith("?")
        return ""

    def expand(self, text: str, depth: int = 0) -> str:
        if depth > MAX_NESTING:
            raise InputError(f"its variables are nested over {MAX_NESTING} deep.")
        result, at = "", 0
        while match := _DOLLAR.search(text, at):
            result, at = limited(result + text[at : match.start()]), match.end()
            if match[1] or match[2]:
                result += match[1] or self.choose(match[2], "") or ""
            elif match[3]:
                end = _closing_brace(text, at)
                value = self.choose(match[3], match[4])
                result += self.expand(text[at:end], depth + 1) if value is None else value
                at = end + 1
            else:
                place = text[match.start() :][:20].partition("}")[0]
                raise InputError(f"Compose cannot expand `{place}`. For the shell's, write `$$`.")
        return limited(result + text[at:])


def env_file(path: Path, known: Mapping[str, str]) -> dict[str, str]:
    """Its values may use the variables that are known, and those on earlier lines."""
    found: dict[str, str] = {}
    variables = Variables(known)
    try:
        for entry in parse_stream(io.StringIO(read_text(path, MAX_ENV_BYTES))):
            if entry.error:
                raise InputError(f"line {entry.original.line} is not NAME=value.")
            if entry.key and entry.value is not None:
                is_literal = entry.original.string.partition("=")[2].lstrip().startswith("'")
                found[entry.key] = entry.value if is_literal else variables.expand(entry.value)
                if entry.key not in known:
                    variables.values[entry.key] = found[entry.key]
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    return found


def escaped(text: str) -> str:
    return text.replace("$", "$$")
