"""The configs of llama-swap and of `vllm serve --config`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from genesis_lab.deployments.launches import flags
from genesis_lab.deployments.porting import word_edits, yaml_text
from genesis_lab.deployments.porting.in_place.dialect import Dialect, each_then_all


def _entry_pattern(key: str, indent: str) -> str:
    """Returns a pattern for a key of a block mapping, with the lines of its value."""
    value_line = r"(?:[ \t]*(?:#.*)?\n)*(?P=indent)(?:[ \t]+[^\s#]|- ).*\n?"
    return rf"""(?m)^(?P<indent>{indent})["']?(?P<key>{key})["']? *:.*\n?(?:{value_line})*"""


class LlamaSwap(Dialect):
    def own_section(self, text: str, server: str) -> slice:
        model = re.search(_entry_pattern(re.escape(server), " +"), text)
        return slice(*model.span()) if model else super().own_section(text, server)

    def assignments(self, text: str, name: str, value: str | None) -> Iterator[str]:
        old = list(re.finditer(rf"""(?m)^ *- +(?P<item>["']?{re.escape(name)}=.*)\n?""", text))
        if value is None:
            yield from each_then_all(text, [(*match.span(), "") for match in old])
            return
        item = json.dumps(f"{name}={value}")
        edits = [(*match.span("item"), item) for match in old]
        for match in re.finditer(r"(?m)^ +env *:.*\n(?=( *- ))", text):
            edits.append((match.end(), match.end(), f"{match[1]}{item}\n"))
        for match in re.finditer(r"(?m)^ +env *: *\[", text):
            edits.append((match.end(), match.end(), f"{item}, "))
        for match in re.finditer(r"(?m)^( +)cmd *:", text):
            edits.append((match.start(), match.start(), f"{match[1]}env: [{item}]\n"))
        yield from (word_edits.apply(text, [edit]) for edit in edits)


class VllmConfig(Dialect):
    """It has keys in the place of flags, and cannot hold a variable."""

    def option_edits(self, text: str, name: str, value: Any) -> Iterator[str]:
        new = "" if value is None else yaml_text.dump({name.replace("_", "-"): value})
        old = [
            entry.span()
            for entry in re.finditer(_entry_pattern(r"[A-Za-z][\w.-]*", ""), text)
            if flags.split_by_option([f"--{entry['key']}"])[0][0] == name
        ]
        if old:
            first, *others = old
            yield word_edits.apply(text, [(*first, new), *((*span, "") for span in others)])
        else:
            yield text.removesuffix("\n") + "\n" + new
