"""The lines that an export changes, as a diff that can be shown and shared."""

import difflib
import re

from genesis_lab.privacy import HIDDEN, is_secret, mask_secrets

_VALUE = r"""(?!["']?\$)("[^"\n]*"|'[^'\n]*'|[^\s,}]+)"""
# The value may stand on the next line of a list, or of a continued command.
_SECRET_FLAG = (
    r"""--(?:api[-_]key|hf[-_]token)["']?(?:[ \t]*(?:#.*)?\n\s*- |(?:[=,\s]|[\\`^]\s)+)"""
)
# --api-key takes several keys.
_FURTHER_VALUES = rf"(?:[ \t]+(?![-\\`^#>|&;]){_VALUE})*"


def _masked_lines(text: str) -> list[str]:
    names = set(re.findall(r"\w+(?=[=:\"']| +=)", text))
    secret_names = {name for name in names if is_secret(name, "")}
    # A variable that gives such a flag its value holds a secret, whatever its name.
    secret_names.update(re.findall(rf"""{_SECRET_FLAG}["']?\$\{{?(\w+)""", text))
    text = re.sub(rf"({_SECRET_FLAG}){_VALUE}{_FURTHER_VALUES}", rf"\1{HIDDEN}", text)
    if assignments := [rf"""\b{name}(?:=| += *|["']?: +|:-)""" for name in secret_names]:
        text = re.sub(rf"({'|'.join(assignments)}){_VALUE}", rf"\1{HIDDEN}", text)
    return [mask_secrets("", line) for line in text.splitlines()]


def diff_lines(old_text: str, new_text: str, old_name: str, new_name: str) -> list[str]:
    """Returns a unified diff without context, with secrets masked."""
    old_lines, new_lines = _masked_lines(old_text), _masked_lines(new_text)
    return list(difflib.unified_diff(old_lines, new_lines, old_name, new_name, n=0, lineterm=""))
