"""Keeps secrets and personal paths out of what is saved and shared."""

import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

HIDDEN = "<secret>"

_SECRET_NAME = re.compile(
    r"SECRET|PASSW|CREDENTIAL|(TOKEN|(?<!CONFIG)_KEYS?|APIKEY)$", re.IGNORECASE
)
# The login of a URL, or a token whose shape gives it away.
_SECRET_VALUE = re.compile(
    r"(?<=://)[^/\s@]+(?=@)|\bhf_[A-Za-z0-9]{30,}|\bsk-[\w-]{20,}|(?<=Bearer )[\w.~+/=-]{8,}"
)


def is_secret(name: str, value: str) -> bool:
    """Returns whether a variable's name or its value looks like a secret."""
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


def mask_secrets(name: str, value: str) -> str:
    """Returns the value with its secrets hidden, or wholly hidden if its name is a secret's."""
    if value and _SECRET_NAME.search(name):
        return HIDDEN
    return _SECRET_VALUE.sub(HIDDEN, value)


def make_scrubber(environ: Mapping[str, str]) -> Callable[[str], str]:
    """Returns a function that removes this environment's secrets and this user's paths."""
    # A very short value would match ordinary text, and is a switch rather than a secret.
    secrets = [
        value for name, value in environ.items() if _SECRET_NAME.search(name) and len(value) >= 6
    ]
    path_aliases = {
        str(Path.home()): "~",
        str(Path.cwd()): ".",
        sys.base_prefix: "<python>",
        sys.prefix: "<python>",
    }
    path_aliases.pop("/", None)
    longest_first = "|".join(map(re.escape, sorted(path_aliases, key=len, reverse=True)))
    path_pattern = re.compile(rf"(?<![\w/.])({longest_first})(?![\w.-])")

    def scrub(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, HIDDEN)
        text = _SECRET_VALUE.sub(HIDDEN, text)
        return path_pattern.sub(lambda match: path_aliases[match[1]], text)

    return scrub
