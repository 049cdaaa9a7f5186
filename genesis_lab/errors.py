"""The error for anything that a user can correct, and help in wording it."""

import difflib
import itertools
import re
from collections.abc import Iterable, Mapping

# Similarities are difflib's ratios, from 0 to 1.
MIN_SIMILARITY = 0.7
MIN_WORD_SIMILARITY = 0.65
MAX_LISTED_CHOICES = 12


class InputError(ValueError):
    """Bad input. The message names the cause and is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of the traceback.
        return [f"InputError: {self}"]


def _normalise(name: str) -> str:
    """Returns the name in lower case, with one separator, and with the O of P4O as a zero."""
    words = re.sub(r"[-_:/.\s]+", "_", name.lower()).strip("_")
    return re.sub(r"(?<=\d)o(?=_|$)", "0", words)


def _similarity(typed: str, name: str) -> float:
    return difflib.SequenceMatcher(None, name, typed).ratio()


def _is_one_slip_apart(typed: str, name: str) -> bool:
    """Returns whether one character is wrong or two are swapped. Short names score low for that."""
    if len(typed) != len(name) or len(name) < 3:
        return False
    differences = [index for index in range(len(name)) if typed[index] != name[index]]
    if len(differences) == 2:
        first, second = differences
        return second == first + 1 and sorted(typed) == sorted(name)
    return len(differences) < 2


def _is_like_word(typed_word: str, word: str) -> bool:
    return (
        word.startswith(typed_word)
        or _is_one_slip_apart(typed_word, word)
        or _similarity(typed_word, word) >= MIN_WORD_SIMILARITY
    )


def _is_near(typed: str, name: str, cutoff: float) -> bool:
    if _is_one_slip_apart(typed, name):
        return True
    if _similarity(typed, name) < cutoff:
        return False
    if typed.startswith(name) or typed.replace("_", "") == name.replace("_", ""):
        return True
    # A long shared prefix, such as GENESIS_ENABLE_, makes unrelated names score high. So each
    # word must be like one of the name's, or like two that have lost their separator.
    words = name.split("_")
    words += [first + second for first, second in itertools.pairwise(words)]
    return all(
        any(_is_like_word(typed_word, word) for word in words) for typed_word in typed.split("_")
    )


def nearest(word: str, known: Iterable[str], cutoff: float = MIN_SIMILARITY) -> str | None:
    """Returns the known name of which `word` is most likely a misspelling, or None if none is near.

    Letter case and the choice between `-` and `_` do not count as differences.
    """
    typed = _normalise(word)
    names = {_normalise(name): name for name in known}
    near = [(_similarity(typed, name), name) for name in names if _is_near(typed, name, cutoff)]
    return names[max(near)[1]] if near else None


def _nearest_by_part(word: str, known: Iterable[str]) -> str | None:
    """Returns the only name that has a part like `word`, as `turboquant_k8v4` has for `k8v5`."""
    typed = _normalise(word)
    width = typed.count("_") + 1
    matches = []
    for name in known:
        words = _normalise(name).split("_")
        parts = ("_".join(words[start : start + width]) for start in range(len(words) - width + 1))
        if any(_is_one_slip_apart(typed, part) for part in parts):
            matches.append(name)
    return matches[0] if len(matches) == 1 else None


def unknown(
    kind: str, word: str, known: Iterable[str], synonyms: Mapping[str, str] | None = None
) -> InputError:
    """Returns the error for a name that is not known, with the nearest match if there is one.

    `synonyms` maps other spellings that a user may have meant to the name to suggest for them.
    """
    names = sorted(known)
    suggestions = {**(synonyms or {}), **{name: name for name in names}}
    message = f"unknown {kind} {word!r}."
    if match := nearest(word, suggestions) or _nearest_by_part(word, names):
        message += f" The nearest match is {suggestions[match]!r}."
    if 1 < len(names) <= MAX_LISTED_CHOICES:
        message += f" Choose from: {', '.join(names)}."
    return InputError(message)
