"""The error for anything that a user can correct, and help in wording it."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of the traceback.
        return [f"InputError: {self}"]


def nearest(word: str, known: Iterable[str], cutoff: float = 0.0) -> str | None:
    spellings = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def unknown(kind: str, word: str, known: Iterable[str]) -> InputError:
    names = sorted(known)
    message = f"unknown {kind} {word!r}."
    if match := nearest(word, names):
        message += f" The nearest match is {match!r}."
    if 1 < len(names) <= 12:
        message += f" Choose from: {', '.join(names)}."
    return InputError(message)
