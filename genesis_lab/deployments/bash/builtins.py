"""The builtins that change the shell's state, and run no other command."""

import itertools
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from genesis_lab.deployments.bash import conditions, programs, unknown
from genesis_lab.deployments.bash.assignments import assign
from genesis_lab.deployments.bash.expansion import Expander, separator_pattern
from genesis_lab.deployments.bash.state import ARGUMENTS, Array, Jump, State, Status

_OPTION_LETTERS = {"e": "errexit", "u": "nounset", "a": "allexport", "f": "noglob"}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: list[str]
    # The command as it is written.
    source: str
    expander: Expander

    @property
    def state(self) -> State:
        return self.expander.state

    def ask_value(self) -> str:
        return self.expander.context.ask_value(self.source)

    def ask_status(self) -> Status:
        return self.expander.context.ask_status(self.source)

    def number(self, default: Status) -> Status:
        """Returns the first argument as a number, or its mark."""
        if not self.arguments:
            return default
        return (
            int(self.arguments[0])
            if re.fullmatch(r"\d{1,9}", self.arguments[0])
            else self.ask_status()
        )


def _test(call: Call) -> Status:
    arguments = call.arguments[:-1] if call.name == "[" else call.arguments
    answer = conditions.test(arguments, call.expander)
    if answer is not None:
        return int(not answer)
    # In a loop or a function, the expanded words tell one test from another.
    is_plain = all(re.fullmatch(r"[-\w./!=\]]+", word) for word in call.arguments)
    question = " ".join([call.name, *call.arguments]) if is_plain else call.source
    return call.expander.context.ask_status(question)


def _jump(call: Call) -> Status:
    if call.name in ("exit", "return"):
        call.state.jump = Jump("exit" if call.name == "exit" else "return")
        return call.number(default=call.state.status)
    levels = call.number(default=1)
    kind: Literal["break", "continue"] = "break" if call.name == "break" else "continue"
    call.state.jump = Jump(kind, levels if isinstance(levels, int) else 1)
    return 0


def _set(call: Call) -> Status:
    state = call.state
    arguments = list(call.arguments)
    while arguments and re.fullmatch(r"[-+]\w+", arguments[0]):
        sign, *letters = list(arguments.pop(0))
        names = {_OPTION_LETTERS.get(letter, letter) for letter in letters}
        if "o" in letters and arguments:
            names.add(arguments.pop(0))
        state.options = state.options | names if sign == "-" else state.options - names
    if arguments:
        state.set(ARGUMENTS, Array.of(arguments[arguments[0] == "--" :]))
    return 0


def _shopt(call: Call) -> Status:
    flag, *names = call.arguments or [""]
    if flag not in ("-s", "-u"):
        return call.ask_status()
    options = call.state.options
    call.state.options = options.union(names) if flag == "-s" else options.difference(names)
    return 0


def _shift(call: Call) -> Status:
    arguments = call.state.arguments
    count = call.number(default=1)
    if isinstance(count, str) or any(map(unknown.is_unknown, arguments[:count])):
        call.state.set(ARGUMENTS, Array.of([unknown.derived_from(str(count), *arguments)]))
        return call.ask_status()
    if count <= len(arguments):
        call.state.set(ARGUMENTS, Array.of(arguments[count:]))
    return int(count > len(arguments))


def _unset(call: Call) -> Status:
    state = call.state
    for argument in call.arguments:
        name, _, subscript = argument.removesuffix("]").partition("[")
        array = state.get(name)
        if "-f" in call.arguments:
            state.functions.pop(name, None)
        elif not subscript:
            state.variables.pop(state.resolve(name), None)
        elif isinstance(array, Array):
            key = call.expander.parameters.key(subscript, array)
            state.set(name, array._replace(items=tuple(i for i in array.items if i[0] != key)))
    return 0


def absolute_path(path: str, expander: Expander) -> str:
    """Returns the path from the shell's working directory. Links are not followed."""
    if not path.startswith("/"):
        path = f"{expander.parameters.lookup('PWD')}/{path}"
    return path if unknown.is_unknown(path) else posixpath.normpath(path)


def _cd(call: Call) -> Status:
    paths = [argument for argument in call.arguments if argument not in ("--", "-P", "-L")]
    is_plain = len(paths) == 1 and paths[0] != "-"
    call.state.set("PWD", absolute_path(paths[0], call.expander) if is_plain else call.ask_value())
    # A script that cannot change its directory is not the one that was meant.
    return 0


def _print_path(call: Call) -> Status:
    paths = [argument for argument in call.arguments if not argument.startswith("-")] or ["."]
    call.state.write(absolute_path(paths[0], call.expander) + "\n")
    return 0


def _let(call: Call) -> Status:
    values = [call.expander.number(expression) for expression in call.arguments] or ["0"]
    return call.ask_status() if unknown.is_unknown(values[-1]) else int(values[-1] == "0")


def _print_to_variable(call: Call) -> Status:
    _, name, *arguments = call.arguments
    text = programs.printf(arguments)
    assign(name, call.ask_value() if text is None else text, call.expander)
    return 0


def _options_and_names(arguments: list[str], with_value: str) -> tuple[dict[str, str], list[str]]:
    """Returns the options by letter, and the other arguments."""
    options: dict[str, str] = {}
    rest = list(arguments)
    while rest and re.fullmatch(r"-[a-zA-Z]+", rest[0]):
        letters = rest.pop(0)[1:]
        options |= dict.fromkeys(letters, "")
        if letters[-1] in with_value and rest:
            options[letters[-1]] = rest.pop(0)
    return options, rest


def _split_line(line: str, ifs: str, max_fields: int) -> list[str]:
    line = line.strip("".join(char for char in ifs if char.isspace()))
    separator = re.compile(separator_pattern(ifs))
    fields = separator.split(line)
    if not fields[-1]:
        fields.pop()
    if not max_fields or len(fields) <= max_fields:
        return fields
    # The last name takes the rest of the line, with its separators.
    if max_fields == 1:
        return [line]
    return separator.split(line, maxsplit=max_fields - 1)


def _read(call: Call) -> Status:
    state = call.state
    options, names = _options_and_names(call.arguments, with_value="adinNptu")
    # Without a name, the line is kept whole.
    ifs = call.expander.ifs if names or "a" in options else ""
    names = names or ["REPLY"]
    stdin = state.stdin
    is_covered = options.keys() <= {"r", "a", "d"}
    if (
        stdin is None
        or not is_covered
        or unknown.is_unknown(stdin)
        or ("\\" in stdin and "r" not in options)
    ):
        value = unknown.derived_from(stdin or "") or call.ask_value()
        for name in [options["a"]] if "a" in options else names:
            state.set(name, Array.of([value]) if "a" in options else value)
        return call.ask_status()
    line, delimiter, state.stdin = stdin.partition(options.get("d", "\n")[:1] or "\0")
    if "a" in options:
        state.set(options["a"], Array.of(_split_line(line, ifs, max_fields=0)))
    else:
        fields = _split_line(line, ifs, len(names))
        for name, text in itertools.zip_longest(names, fields, fillvalue=""):
            assign(name, text, call.expander)
    return int(not delimiter)


def _mapfile(call: Call) -> Status:
    options, names = _options_and_names(call.arguments, with_value="dnOsuCc")
    stdin = call.state.stdin
    if stdin is None or options.keys() != {"t"} or unknown.is_unknown(stdin):
        lines = [unknown.derived_from(stdin or "") or call.ask_value()]
    else:
        lines = stdin.removesuffix("\n").split("\n") if stdin else []
    call.state.set(names[0] if names else "MAPFILE", Array.of(lines))
    return 0


def _getopts(call: Call) -> Status:
    arguments = call.arguments[2:] or call.state.arguments
    if not arguments or arguments[0][:1].isalnum():
        call.state.set("OPTIND", "1")
        return 1
    for name in (*call.arguments[1:2], "OPTARG", "OPTIND"):
        call.state.set(name, call.expander.context.ask_value(f"${name}"))
    return call.ask_status()


def _trap(call: Call) -> Status:
    action, *events = [argument for argument in call.arguments if argument != "--"] or [""]
    # After these the script goes on. Under `set -e`, an error ends it.
    resuming = (
        {"DEBUG", "RETURN"} if "errexit" in call.state.options else {"DEBUG", "RETURN", "ERR"}
    )
    if action and not action.startswith("-"):
        for event in sorted(resuming.intersection(map(str.upper, events))):
            call.expander.context.not_followed[f"the trap on {event}"] = None
    return 0


def _alias(call: Call) -> Status:
    definitions = (argument.partition("=") for argument in call.arguments)
    call.expander.context.aliases.update(name for name, equals, _ in definitions if equals)
    return 0


def find(name: str, arguments: list[str]) -> Callable[[Call], Status] | None:
    """Returns the function that runs this command, if it is one of these builtins."""
    if name == "printf" and arguments[:1] == ["-v"] and arguments[1:]:
        return _print_to_variable
    if name == "readlink" and arguments[:1] in (["-f"], ["-e"], ["-m"]):
        return _print_path
    return _BUILTINS.get(name)


_BUILTINS: dict[str, Callable[[Call], Status]] = {
    **dict.fromkeys((":", "true", "sleep", "ulimit", "umask"), lambda _: 0),
    "false": lambda _: 1,
    **dict.fromkeys(("test", "["), _test),
    **dict.fromkeys(("exit", "return", "break", "continue"), _jump),
    **dict.fromkeys(("pwd", "realpath"), _print_path),
    **dict.fromkeys(("mapfile", "readarray"), _mapfile),
    "set": _set,
    "shopt": _shopt,
    "shift": _shift,
    "unset": _unset,
    "cd": _cd,
    "let": _let,
    "read": _read,
    "getopts": _getopts,
    "trap": _trap,
    "alias": _alias,
}
