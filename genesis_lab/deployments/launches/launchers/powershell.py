"""Finds the starts of vLLM in a PowerShell script, as if it were run with no arguments."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from genesis_lab.deployments.bash.unknown import holds_unknown
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.launches.launchers import (
    powershell_parameters,
    powershell_syntax,
    windows_command,
)
from genesis_lab.deployments.launches.launchers.powershell_syntax import (
    Statement,
    Token,
    source_of,
    split_at,
)
from genesis_lab.deployments.launches.launchers.powershell_values import (
    Evaluator,
    after_equals,
    as_list,
    as_text,
    truth,
    variable_key,
)
from genesis_lab.deployments.launches.launchers.windows_script import ENV, State, WindowsScript
from genesis_lab.deployments.launches.script_file import read_script
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding

_REDIRECTION = re.compile(r"[\d*]?>>?(?P<target>.*)")
_JUMP = re.compile(r"\b(break|continue)\b", re.IGNORECASE)
_SETS_BY_NAME = re.compile(r"(\[[\w.]+\]::SetEnvironmentVariable|(Set|New)-(Item|Variable))", re.I)
# The key under which a block's value is kept, so that branches merge it like a variable.
_RESULT = "<result>"
_QUOTES_NOTE = Finding(
    "note",
    "An argument holds double quotes, which PowerShell before 7.3 drops.",
    'There, write each as \\".',
)


def _without_redirections(tokens: Statement) -> Statement:
    kept: Statement = []
    is_target = False
    for group in powershell_syntax.arguments_of(tokens):
        redirection = _REDIRECTION.fullmatch(group[0].keyword)
        if not redirection and not is_target:
            kept += group
        is_target = bool(redirection and not redirection["target"] and len(group) == 1)
    return kept


def _is_command(tokens: Statement) -> bool:
    """Returns whether the tokens call a command, and are not an expression."""
    return bool(re.match(r"[a-z&./\\]", tokens[0].keyword))


class _Reader:
    def __init__(self, script: WindowsScript) -> None:
        self._script = script
        self._values = Evaluator(script, self._value_of)
        self._functions: dict[str, Statement] = {}
        # The states in which the current function returns.
        self._returns: list[State] = []
        self._last_condition = ""
        # The values that the current function was called with.
        self._arguments: list[Any] = []

    def run(self, statements: list[Statement]) -> None:
        for statement in statements:
            if statement and not self._script.state.has_ended:
                self._script.count_step(len(statement))
                self._run_statement(statement)

    def _value_of(self, statements: list[Statement]) -> Any:
        """Returns what the statements write to the pipeline."""
        outer = self._script.state.values.get(_RESULT)
        self._script.state.values[_RESULT] = []
        self.run(statements)
        results = self._script.state.values[_RESULT]
        self._script.state.values[_RESULT] = outer
        return results[0] if len(results) == 1 else results or None

    def _emit(self, value: Any) -> None:
        results = self._script.state.values.get(_RESULT)
        if results is not None and value is not None:
            self._script.set(_RESULT, [*results, value])

    def _branch(
        self, condition: str, holds: bool | None, then: Token, otherwise: Statement
    ) -> None:
        if holds is None:
            self._last_condition = condition
        self._script.branch(
            condition, holds, lambda: self.run(then.body), lambda: self.run([otherwise])
        )

    def _run_switch(self, subject: Token, cases: Statement) -> None:
        """Runs the first case that matches."""
        if len(cases) < 2:
            return
        label, block, *rest = cases
        value = self._values.token(subject)
        is_plain = label.kind != "{" and not holds_unknown(value)
        matches = as_text(value).lower() == as_text(self._values.token(label)).lower()
        self._last_condition = f"{subject.source} -eq {label.source}"
        self._script.branch(
            self._last_condition,
            True if label.keyword == "default" else matches if is_plain else None,
            lambda: self.run(block.body),
            lambda: self._run_switch(subject, rest),
        )

    def _run_foreach(self, header: Statement, block: Token) -> None:
        for item in as_list(self._value_of([header[2:]])):
            self._script.count_step()
            self._script.set(variable_key(header[0].text), item)
            self.run(block.body)

    def _run_loop(self, tokens: Statement) -> None:
        """Reads a loop's body once. What it changes is unknown, as the number of turns is."""
        before = dict(self._script.state.values)
        blocks = [token for token in tokens if token.kind == "{"]
        self.run([statement for block in blocks for statement in block.body])
        for key, value in list(self._script.state.values.items()):
            if key != _RESULT and key in before and before[key] != value:
                self._script.set(key, self._script.ask_value(f"${key}"))

    def _bind_parameters(self, declarations: Token) -> None:
        powershell_parameters.bind(self._script, declarations, self._arguments, self._value_of)

    def _call_function(self, definition: Statement, arguments: list[Any]) -> None:
        outer = dict(self._script.state.values)
        caller = self._arguments, self._returns
        self._arguments, self._returns = arguments, []
        self._script.set("args", arguments)
        if definition[0].kind == "(":
            self._bind_parameters(definition[0])
        self.run(definition[-1].body)
        for state in self._returns:
            self._script.merge(state, self._last_condition)
        self._arguments, self._returns = caller
        # A function's assignments are its own, unless they name a wider scope.
        names = re.findall(r"(?i)\$(?:script|global):(\w+)", definition[-1].source)
        shared = {_RESULT, *map(variable_key, names)}
        inner = self._script.state.values
        kept = {key: inner[key] for key in inner if key in shared or key.startswith(ENV)}
        self._script.state.values = outer | kept

    def _start_process(self, tokens: Statement) -> None:
        """Start-Process joins its argument list with spaces, and adds no quotes."""
        groups: dict[str, Statement] = {"": []}
        current = groups[""]
        for token in tokens:
            if re.fullmatch(r"-[a-z]+", token.keyword) and not token.is_attached:
                current = groups.setdefault(token.keyword, [])
            else:
                current.append(token)
        listed = groups.get("-argumentlist", groups.get("-args", []))
        command = [*groups.get("-filepath", []), *groups[""], *listed]
        values = [self._values.arguments(part) for part in split_at(command, ",")]
        if words := [as_text(value) for value in as_list(values)]:
            self._script.add_command([words[0], *windows_command.split(" ".join(words[1:]))])

    def _run_program(self, arguments: list[Any]) -> None:
        words = [as_text(value) for value in as_list(arguments)]
        # Before 7.3, PowerShell leaves it to the program to read \" as a quote.
        launch = self._script.add_command([word.replace('\\"', '"') for word in words])
        if launch and any('"' in word and '\\"' not in word for word in words):
            launch.findings.append(_QUOTES_NOTE)

    def _run_command(self, tokens: Statement, piped: Any) -> Any:
        """Returns the command's output, which is unknown for all but a few."""
        call = _without_redirections(tokens[1:] if tokens[0].keyword in ("&", ".") else tokens)
        keywords = [token.keyword for token in call]
        if keywords[:1] == ["start-process"]:
            self._start_process(call[1:])
            return None
        if any(token.kind == "{" for token in call):
            # As in ForEach-Object.
            self._run_loop(call)
        if "--%" in keywords:
            stop = keywords.index("--%")
            literal_words = windows_command.split(source_of(call[stop + 1 :]))
            arguments = [*self._values.arguments(call[:stop]), *literal_words]
        else:
            arguments = self._values.arguments(call)
        name = as_text(arguments[:1]).lower()
        if name in self._functions:
            self._call_function(self._functions[name], arguments[1:])
        elif name in ("invoke-expression", "iex"):
            self.run(powershell_syntax.parse(as_text(arguments[-1] if arguments[1:] else piped)))
        elif name.endswith(".ps1"):
            self.run(powershell_syntax.parse(self._script.read_included(as_text(arguments[0]))))
        elif not re.match(r"write-(?!output)|out-(null|host)", name):
            self._run_program(arguments)
            output = self._values.pure_command(name, arguments[1:], piped)
            return self._values.unknown(tokens) if output is None else output
        return None

    def _run_pipeline(self, tokens: Statement) -> None:
        value = None
        stages = split_at(tokens, "|")
        for stage in filter(None, stages):
            if _is_command(stage):
                value = self._run_command(stage, value)
            else:
                value = self._values.expression(stage)
        if isinstance(value, str) and holds_unknown(value) and len(stages) > 1:
            value = self._values.unknown(tokens)
        self._emit(value)

    def _run_assignment(self, tokens: Statement) -> bool:
        """Returns whether the statement changes a variable. If so, changes it."""
        if re.fullmatch(r"\[[\w.\[\]]+\]", tokens[0].keyword):
            tokens = tokens[1:]
        if len(tokens) < 2 or tokens[0].kind != "variable":
            return False
        name, operator = tokens[0].text, tokens[1].keyword
        if operator.startswith("="):
            value = self._value_of([after_equals(tokens)])
        elif operator.startswith("+="):
            value = self._values.append(name, self._value_of([after_equals(tokens)]))
        elif operator in (".add", ".addrange") and tokens[2:]:
            value = self._values.append(name, self._values.token(tokens[2]))
        elif re.match(r"[-*/]=|\+\+|--$", operator) or (
            operator[:1] in ".[" and after_equals(tokens)
        ):
            value = self._script.ask_value(f"${name}")
        else:
            return False
        self._script.set(variable_key(name), value)
        return True

    def _run_statement(self, tokens: Statement) -> None:
        if _SETS_BY_NAME.match(tokens[0].keyword) and re.search(
            r"(?i)env|variable", source_of(tokens)
        ):
            self._script.has_unread_variables = True
        match [tokens[0].keyword, *tokens[1:]]:
            case ["if" | "elseif", Token() as test, Token() as block, *_]:
                holds = truth(self._values.token(test))
                self._branch(test.source[1:-1], holds, block, tokens[3:])
            case ["else" | "try", Token() as block, *_]:
                self.run(block.body)
            case ["switch", Token(kind="(") as subject, Token() as block]:
                self._run_switch(subject, [token for case in block.body for token in case])
            case ["foreach", Token(body=[header]), Token() as block] if not _JUMP.search(
                block.source
            ):
                self._run_foreach(header, block)
            case ["while" | "for" | "foreach" | "do" | "switch", *_]:
                self._run_loop(tokens)
            case ["function", Token() as name, _, *_]:
                self._functions[name.keyword] = tokens[2:]
            case ["param", Token() as declarations]:
                self._bind_parameters(declarations)
            case ["return", *_]:
                self.run([tokens[1:]])
                self._returns.append(self._script.state.copy())
                self._script.state.has_ended = True
            case ["exit" | "throw", *_]:
                self._script.state.has_ended = True
            case ["break" | "continue" | "[cmdletbinding", *_]:
                pass
            case _ if not self._run_assignment(tokens):
                for command in split_at(tokens, "&&"):
                    self._run_pipeline(split_at(command, "||")[0])


def read_launches(
    path: Path, environ: Mapping[str, str], assumptions: Sequence[str] = (), text: str | None = None
) -> list[Launch]:
    """Returns one launch per start of vLLM, and raises InputError if there is none."""
    # A pasted command keeps its prompts.
    text = re.sub(r"(?m)^(PS [^>\n]*>|>>) ", "", read_script(path, text))
    script = WindowsScript(path, environ, assumptions)
    try:
        _Reader(script).run(powershell_syntax.parse(text))
    except RecursionError:
        raise InputError("the script is nested too deeply.") from None
    return script.launches()
