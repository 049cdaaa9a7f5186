"""A systemd unit."""

import re
import shlex
from collections.abc import Iterator

from genesis_lab.deployments.porting.in_place.dialect import Dialect, each_then_all


def _quote(word: str) -> str:
    """Within a unit's single quotes, escapes and specifiers still count."""
    escaped = word.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
    return (word if shlex.quote(word) == word else f"'{escaped}'").replace("%", "%%")


class Systemd(Dialect):
    def quote(self, word: str) -> str:
        return _quote(word).replace("$", "$$")

    def assignments(self, text: str, name: str, value: str | None) -> Iterator[str]:
        key = re.escape(name)
        old = rf"""(?:"{key}=[^"\n]*"|'{key}=[^'\n]*'|\b{key}=(?:"[^"\n]*"|\S*))"""
        if value is None:
            yield re.sub(rf"(?m)^[ \t]*Environment={old}[ \t]*\n|[ \t]+{old}|{old}[ \t]+", "", text)
            line = f"UnsetEnvironment={name}\n"
        else:
            assignment = _quote(f"{name}={value}")
            yield from each_then_all(
                text, [(*m.span(), assignment) for m in re.finditer(old, text)]
            )
            line = f"Environment={assignment}\n"
        starts = [match.start() for match in re.finditer(r"(?m)^[ \t]*ExecStart *=", text)]
        yield from each_then_all(text, [(start, start, line) for start in starts[:1]])
