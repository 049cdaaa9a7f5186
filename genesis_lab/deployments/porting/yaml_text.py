"""Writes YAML that every parser reads alike."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import yaml

from genesis_lab.yaml_file import Tagged


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.Node:
        # Parsers differ on which of these are numbers or truth values.
        is_unclear = re.match(r"[-+.]*\d|[yYnN]$", value)
        style = '"' if is_unclear or not value.isprintable() else None
        return self.represent_scalar("tag:yaml.org,2002:str", value, style)

    def tagged(self, value: Tagged) -> yaml.Node:
        node = self.represent_data(value.value)
        node.tag = value.tag
        return node


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Tagged, _Dumper.tagged)


def comment(paragraphs: Iterable[str]) -> str:
    """Nothing in a user's names can end a comment early."""
    each = ("".join(c if c.isprintable() else " " for c in text) for text in paragraphs)
    lines = (textwrap.wrap(t, 98, break_long_words=False, break_on_hyphens=False) for t in each)
    return "".join(f"# {line}\n" for paragraph in lines for line in paragraph)


def dumped(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**16)
