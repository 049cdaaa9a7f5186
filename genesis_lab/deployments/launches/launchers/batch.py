"""Finds the starts of vLLM in a batch file, as if it were run with no arguments."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from genesis_lab.deployments.bash.unknown import holds_unknown
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.launches.launchers import batch_syntax, windows_command
from genesis_lab.deployments.launches.launchers.windows_script import ENV, State, WindowsScript
from genesis_lab.deployments.launches.script_file import read_script
from genesis_lab.deployments.limits import MAX_VALUE_CHARS, check_length
from genesis_lab.errors import InputError
from genesis_lab.privacy import HIDDEN

# cmd.exe's own limit.
MAX_LINE_CHARS = 8191
_PERCENT = re.compile(r"%%|%(?P<modifiers>~[a-z]*)?(?P<argument>[\d*])|%(?P<name>[^%\n]+)%", re.I)
_OPERAND = r'(?:"[^"]*"|[^\s"=])+'
_IF = re.compile(
    rf"if\s+(?P<test>(?P<any_case>/i\s+)?(?P<negated>not\s+)?"
    rf"(?:(?P<keyword>defined|exist|errorlevel)\s+(?P<subject>{_OPERAND})"
    rf"|(?P<left>{_OPERAND})(?P<operator>\s*==\s*|\s+(?:equ|neq|lss|leq|gtr|geq)\s+)"
    rf"(?P<right>{_OPERAND})))\s*(?P<body>.*)",
    re.IGNORECASE | re.DOTALL,
)
_FOR = re.compile(r"for\s.*?(?P<variable>%\w)\s+in\s*\(.*?\)\s*do\b\s*(?P<body>.*)", re.I | re.S)
_SET = re.compile(r"set\s+(?P<mode>/[ap]\s*)?(?P<assignment>.*=.*)", re.IGNORECASE | re.DOTALL)
# The orders of two operands for which each comparison holds.
_ORDERS = {"==": [0], "equ": [0], "neq": [-1, 1], "lss": [-1], "gtr": [1]}
_ORDERS |= {"leq": [-1, 0], "geq": [0, 1]}
# cmd.exe would read the mask's brackets as redirections.
_HIDDEN_IN_LINE = "\N{OBJECT REPLACEMENT CHARACTER}"


class _Reader:
    def __init__(self, script: WindowsScript, text: str) -> None:
        self._script = script
        self._lines = batch_syntax.statements(text)
        self._labels = {
            label[1].lower(): position
            for position, line in reversed(list(enumerate(self._lines)))
            if (label := re.match(r":(\S+)", line))
        }
        self._arguments: list[str] = []
        self._delays_expansion = False
        self._last_condition = ""
        # By position: the state that a `goto` takes there, and the condition that led to it.
        self._jumps: dict[int, list[tuple[State, str]]] = {}

    def _variable(self, reference: str, source: str) -> str:
        """Returns the value of `NAME`, or of `NAME:old=new`."""
        name, _, edit = reference.partition(":")
        is_folder = name.upper() == "CD"
        value = (
            self._script.path.parent
            if is_folder
            else self._script.lookup(ENV + name.upper(), source)
        )
        text = "" if value is None else str(value)
        old, equals, new = edit.partition("=")
        if edit and text:
            is_too_long = len(text) * len(new) > MAX_VALUE_CHARS
            if holds_unknown(text) or is_too_long or not (old and equals) or old[0] in "~*":
                return self._script.ask_value(source)
            text = re.sub(re.escape(old), lambda _: new, text, flags=re.IGNORECASE)
        return text.replace(HIDDEN, _HIDDEN_IN_LINE)

    def _expand_percent(self, match: re.Match[str]) -> str:
        if match["name"]:
            return self._variable(match["name"], match[0])
        if not match["argument"]:
            return "%"
        if match["argument"] == "*":
            return " ".join(self._arguments)
        if match["argument"] == "0":
            path = self._script.path
            known = {"%~dp0": f"{path.parent}/", "%~n0": path.stem, "%~nx0": path.name}
            return known.get(match[0].lower()) or self._script.ask_value(match[0])
        value = "".join(self._arguments[int(match["argument"]) - 1 :][:1])
        return value.strip('"') if match["modifiers"] else value

    def _expand_delayed(self, text: str) -> str:
        if not self._delays_expansion:
            return text
        return check_length(re.sub(r"!([^!\n]+)!", lambda m: self._variable(m[1], m[0]), text))

    def _test(self, match: re.Match[str]) -> bool | None:
        """Returns whether the test of an `if` holds, before any `not`, or None if unknown."""
        if match["keyword"]:
            if match["keyword"].lower() != "defined":
                return None
            value = self._variable(match["subject"], f"%{match['subject']}%")
            return None if holds_unknown(value) else bool(value)
        left, right = (self._expand_delayed(match[side]) for side in ("left", "right"))
        if holds_unknown(left + right):
            return None
        if match["any_case"]:
            left, right = left.lower(), right.lower()
        operator = match["operator"].strip().lower()
        if operator != "==" and re.fullmatch(r"-?\d{1,10} -?\d{1,10}", f"{left} {right}"):
            order = (int(left) > int(right)) - (int(left) < int(right))
        else:
            order = (left > right) - (left < right)
        return order in _ORDERS[operator]

    def _run_if(self, match: re.Match[str]) -> None:
        holds = self._test(match)
        if holds is None:
            self._last_condition = match["test"]
        elif match["negated"]:
            holds = not holds
        then, otherwise = match["body"], ""
        if then.startswith("("):
            block, _, rest = batch_syntax.split_at(then, (")",))
            if rest.strip().lower().startswith("else"):
                then, otherwise = f"{block})", rest.strip()[len("else") :]
        self._script.branch(
            match["test"], holds, lambda: self._run(then), lambda: self._run(otherwise)
        )

    def _run_for(self, match: re.Match[str]) -> None:
        """Reads a loop's body once, with an unknown item. Most take a command's output."""
        header = match[0][: match.start("body")].strip()
        item = self._script.ask_value(header)
        body = re.sub(rf"%(~[a-z]*)?{match['variable'][1]}", lambda _: item, match["body"])
        self._run(check_length(body))

    def _run_set(self, match: re.Match[str]) -> None:
        assignment = match["assignment"]
        if assignment.startswith('"'):
            assignment = assignment[1:].rpartition('"')[0] or assignment[1:]
        name, _, value = assignment.partition("=")
        mode = (match["mode"] or "").strip().lower()
        if mode:
            name = name.strip().rstrip("+-*/")
            is_number = mode == "/a" and re.fullmatch(r"\w+ *= *(0|[1-9]\d*) *", assignment)
            value = value.strip() if is_number else self._script.ask_value(f"%{name}%")
        if holds_unknown(name):
            # As in a loop over the lines of an env file.
            self._script.has_unread_variables = True
        else:
            self._script.set(ENV + name.upper(), value)

    def _jump(self, label: str) -> None:
        position = self._labels.get(label.lstrip(":").lower(), len(self._lines))
        jump = (self._script.state.copy(), self._last_condition)
        self._jumps.setdefault(position, []).append(jump)
        self._script.state.has_ended = True

    def _call(self, position: int, arguments: str) -> None:
        caller = self._arguments, self._jumps
        self._arguments, self._jumps = re.findall(r'(?:"[^"]*"|\S)+', arguments), {}
        self.run_from(position)
        self._arguments, self._jumps = caller

    def _run_simple(self, command: str) -> None:
        line = self._expand_delayed(batch_syntax.plain_text(command))
        line = line.replace(_HIDDEN_IN_LINE, HIDDEN)
        # The first quoted argument of `start` is the window's title.
        line = re.sub(r'(?i)^start\s+((?:/\w+\s+)*)"[^"]*"', r"start \1", line)
        words = windows_command.split(line)
        program = windows_command.program_name(words[0]) if words else "rem"
        target = "".join(words[1:2]).lower()
        if assignment := _SET.fullmatch(line):
            self._run_set(assignment)
        elif program == "setlocal" and "delayedexpansion" in line.lower():
            self._delays_expansion = "enabledelayedexpansion" in line.lower()
        elif goto := re.match(r"(?i)goto[\s:]+(\S+)", line):
            self._jump(goto[1])
        elif program == "exit" and target == "/b":
            self._jump("eof")
        elif program == "exit":
            self._script.state.has_ended = True
        elif program == "call" and target.startswith(":") and target[1:] in self._labels:
            self._call(self._labels[target[1:]], "".join(line.split(maxsplit=2)[2:]))
        elif program == "call" and target.endswith((".bat", ".cmd")):
            _Reader(self._script, self._script.read_included(words[1])).run_from(0)
        elif wsl := re.fullmatch(r"(?is)wsl(?:\.exe)?\s(.*)", line):
            # Linux's shell gets the line as it stands, so single quotes count.
            self._script.add_command(windows_command.wsl_command(wsl[1]), in_wsl=True)
        elif words:
            self._script.add_command(words)

    def _run(self, text: str) -> None:
        """Runs one statement, whose percent signs have been expanded."""
        text = text.lstrip(" \t@")
        if not text or self._script.state.has_ended or re.match(r"(?i)rem\b|:", text):
            return
        self._script.count_step(text.count(" "))
        if match := _IF.fullmatch(text):
            self._run_if(match)
        elif match := _FOR.fullmatch(text):
            self._run_for(match)
        else:
            first, separator, rest = batch_syntax.split_at(text, ("&", "&&", "||", "|"))
            if first.startswith("("):
                for line in batch_syntax.statements(batch_syntax.split_at(first, (")",))[0][1:]):
                    self._run(line)
            else:
                self._run_simple(first)
            if separator == "||":
                self._last_condition = f"{first.split(' ')[0]} fails"
                self._script.branch(self._last_condition, None, lambda: self._run(rest))
            else:
                self._run(rest)

    def _arrive(self, position: int) -> None:
        """Joins the ways that jumped to this position to the one that falls through to it."""
        for state, condition in self._jumps.pop(position, []):
            self._script.merge(state, condition)

    def run_from(self, start: int) -> None:
        """Runs to the end of the file or subroutine. A jump back to a line that ran is dropped."""
        end = len(self._lines)
        visited = set()
        while True:
            for position in range(start, end):
                self._script.count_step()
                self._arrive(position)
                if position in visited:
                    self._script.state.has_ended = True
                if not self._script.state.has_ended:
                    visited.add(position)
                    self._run(
                        check_length(_PERCENT.sub(self._expand_percent, self._lines[position]))
                    )
                elif not any(position < target < end for target in self._jumps):
                    break
            if not self._script.state.has_ended:
                self._jump("")
            start = min(set(self._jumps) - visited, default=end)
            if start == end:
                self._arrive(end)
                return


def read_launches(
    path: Path, environ: Mapping[str, str], assumptions: Sequence[str] = (), text: str | None = None
) -> list[Launch]:
    """Returns one launch per start of vLLM, and raises InputError if there is none."""
    # A pasted line keeps its prompt.
    text = re.sub(r"\A\s*[A-Z]:\\[^>\n]*>", "", read_script(path, text))
    if max(map(len, text.replace("^\n", "").split("\n"))) > MAX_LINE_CHARS:
        raise InputError(f"a line has over {MAX_LINE_CHARS:,} characters, which cmd.exe refuses.")
    script = WindowsScript(path, environ, assumptions)
    try:
        _Reader(script, text).run_from(0)
    except RecursionError:
        raise InputError("the script is nested too deeply.") from None
    return script.launches()
