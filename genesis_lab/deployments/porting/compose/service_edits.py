"""The edits that may give a service one setting, the least intrusive first.

Each is only a guess, which is kept if reading the service back shows that it works. A service here
has its `extends` resolved, its variables unexpanded, and its environment as a mapping.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from genesis_lab.deployments.launches import flags, patch_flags
from genesis_lab.deployments.launches.compose_file import as_text
from genesis_lab.deployments.launches.compose_merge import Service
from genesis_lab.deployments.launches.interpolation import escape_dollars
from genesis_lab.deployments.porting import script_edits, spellings
from genesis_lab.deployments.porting.settings import flag_words

COMMAND_KEYS = ("entrypoint", "command")


class Slot(NamedTuple):
    """Where a text stands: under a key, and there under an index or a name, if it has several."""

    key: str
    place: int | str | None = None

    def text(self, service: Service) -> str:
        value = service[self.key]
        return as_text(value if self.place is None else value[self.place])

    def with_text(self, service: Service, text: str) -> Service:
        if self.place is None:
            return service | {self.key: text}
        items = service[self.key].copy()
        items[self.place] = text
        return service | {self.key: items}


def _slots(service: Service) -> Iterator[Slot]:
    for key in ("image", "command", "environment", "entrypoint"):
        value = service.get(key)
        if isinstance(value, dict):
            yield from (Slot(key, name) for name in value if value[name] is not None)
        elif isinstance(value, list):
            yield from (Slot(key, index) for index in range(len(value)))
        elif value is not None:
            yield Slot(key)


def script_slots(service: Service) -> list[Slot]:
    """Returns where the script of `bash -c` stands, if the service has one in a list."""
    words = [slot for key in COMMAND_KEYS for slot in _slots(service) if slot.key == key]
    follows_c = False
    for slot in words:
        if follows_c and not slot.text(service).startswith("-"):
            return [slot] if slot.place is not None else []
        follows_c = follows_c or bool(re.search(r"(^|\s)-[a-z]*c$", slot.text(service)))
    return []


def _in_script(service: Service, edit: Callable[[str], str]) -> Iterator[Service]:
    for slot in script_slots(service):
        yield slot.with_text(service, edit(slot.text(service)))


def replace_each(service: Service, name: str, pattern: str, new: str) -> Iterator[Service]:
    """Yields the service with one match replaced at a time, those near the name first."""
    slots = list(_slots(service))
    texts = [(str(slot.place), slot.text(service)) for slot in slots]
    for index, text in spellings.replace_each(texts, name, pattern, new):
        yield slots[index].with_text(service, text)


def _replace_in_list(words: list[Any], expanded: list[str], name: str, new: list[str]) -> list[Any]:
    spans = [span for found, span in flags.split_by_option(expanded) if found == name]
    words = list(words)
    for span in reversed(spans):
        words[span] = new if span is spans[0] else []
    return words


def option_edits(
    service: Service, name: str, value: Any, expand: Callable[[str], str]
) -> Iterator[Service]:
    """Replaces, removes or adds the whole option. A value of None removes it."""
    words = [] if value is None else flag_words(name, value)
    items, quoted = list(map(escape_dollars, words)), escape_dollars(shlex.join(words))
    for key in reversed(COMMAND_KEYS):
        old = service.get(key)
        if isinstance(old, list):
            expanded = [expand(as_text(word)) for word in old]
            yield service | {key: _replace_in_list(old, expanded, name, items)}
        elif isinstance(old, str):
            yield service | {key: script_edits.replace_option(old, name, quoted)}
    yield from _in_script(service, lambda text: script_edits.replace_option(text, name, quoted))
    for pattern in spellings.of_option(name):
        yield from replace_each(service, name, pattern, quoted)
    if words:
        yield from _additions(service, name, items, quoted)


def _additions(service: Service, name: str, items: list[str], quoted: str) -> Iterator[Service]:
    command = service.get("command") or []
    if isinstance(command, str):
        body = command.rstrip()
        separator = "\n" if "\n" in body else " "
        yield service | {"command": body + separator + quoted + command[len(body) :]}
    else:
        yield service | {"command": [*items, *command] if name == "model" else [*command, *items]}
    yield from _in_script(service, lambda text: script_edits.append_to_starts(text, quoted))


def with_variable(service: Service, name: str, text: str | None) -> Service:
    """Returns the service with this entry in its environment. None removes the entry."""
    environment = service["environment"] | {name: text and escape_dollars(text)}
    if text is None:
        del environment[name]
    return service | {"environment": environment}


def variable_edits(service: Service, name: str, text: str | None) -> Iterator[Service]:
    """Sets or removes a variable, wherever it comes from. A text of None removes it."""

    def without_assignments(script: str) -> str:
        return script_edits.disable(script, script_edits.assignments_to(script, name))

    declared = with_variable(service, name, text)
    yield declared
    yield from _in_script(declared, without_assignments)
    if text is None and patch_flags.is_genesis_variable(name):
        # An env file's flags stay in force unless they are emptied here.
        yield with_variable(service, name, "")
    wrapper = ["env", "-u", name] if text is None else ["env", f"{name}={text}"]
    quoted = escape_dollars(shlex.join(wrapper))
    yield from _in_script(service, lambda script: script_edits.prefix_starts(script, quoted))
    entrypoint = service.get("entrypoint", ["vllm", "serve"])
    if text is None and isinstance(entrypoint, list):
        yield service | {"entrypoint": [*wrapper, *entrypoint]}
