"""Keeps a name as text, wherever it is shown."""

import re

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
# What Markdown reads inside a line, what makes a bare link, and what opens a list.
_MARKUP = re.compile(r"[\\`*_\[\]<>|#$~&@]|:(?=//)|(?<=www)\.|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])(?=\s|$)")


def single_line(text: str) -> str:
    """Without line breaks, or anything else that a terminal would obey."""
    return _CONTROLS.sub(" ", text)


def escape_markdown(text: str) -> str:
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", single_line(text).strip()))


def escape_spreadsheet_cell(text: str) -> str:
    """A leading apostrophe keeps a cell from being run as a formula."""
    text = single_line(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
