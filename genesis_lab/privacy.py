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
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


def masked(name: str, value: str) -> str:
    return HIDDEN if value and _SECRET_NAME.search(name) else _SECRET_VALUE.sub(HIDDEN, value)


def scrubber(environ: Mapping[str, str]) -> Callable[[str], str]:
    """A function that removes this environment's secrets and this user's paths from text."""
    # A very short value would match ordinary text, and is a switch rather than a secret.
    secrets = [v for name, v in environ.items() if _SECRET_NAME.search(name) and len(v) >= 6]
    places = {
        str(Path.home()): "~",
        str(Path.cwd()): ".",
        sys.base_prefix: "<python>",
        sys.prefix: "<python>",
    }
    places.pop("/", None)
    longest_first = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    place = re.compile(rf"(?<![\w/.])({longest_first})(?![\w.-])")

    def scrub(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, HIDDEN)
        return place.sub(lambda match: places[match[1]], _SECRET_VALUE.sub(HIDDEN, text))

    return scrub
