"""Escapes a user's text for a terminal, for Markdown and for a spreadsheet."""

import re

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
# What Markdown reads inside a line, what makes a bare link, and what opens a list.
_MARKUP = re.compile(r"[\\`*_\[\]<>|#$~&@]|:(?=//)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")


def single_line(text: str) -> str:
    """Replaces line breaks, and anything else that a terminal would obey, with a space."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def escape_markdown(text: str) -> str:
    """Returns one line that Markdown renders as the text itself."""
    escaped = _MARKUP.sub(r"\\\g<0>", single_line(text).strip())
    return _LIST_NUMBER.sub(r"\1\\\2", escaped)


def escape_spreadsheet_cell(text: str) -> str:
    """Returns one line, with a leading apostrophe if a spreadsheet would run it as a formula."""
    text = single_line(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
