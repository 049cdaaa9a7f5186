"""Runs simple commands: assignments, functions, builtins, other shells, and the rest."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from genesis_lab.deployments.bash import (
    assignments,
    builtins,
    conditions,
    invocations,
    syntax,
    unknown,
    words,
)
from genesis_lab.deployments.bash.assignments import ASSIGNMENT, DECLARATIONS
from genesis_lab.deployments.bash.context import VARIABLES_PER_STEP, Context
from genesis_lab.deployments.bash.expansion import Expander
from genesis_lab.deployments.bash.flow import Flow
from genesis_lab.deployments.bash.programs import PROGRAMS
from genesis_lab.deployments.bash.state import ARGUMENTS, Array, Jump, Start, State, Variable
from genesis_lab.deployments.bash.substitutions import UNKNOWN_OUTPUT
from genesis_lab.deployments.limits import MAX_SCRIPT_BYTES
from genesis_lab.errors import InputError
from genesis_lab.files import read_text

MAX_CALL_DEPTH = 16
# Another process changes nothing in this one, so its script is read only if it may start a server.
_MAY_START = re.compile(r"vllm\"?\s[\s\\]*serve|vllm\.entrypoints|docker\s.*run|\$\{?@")
_EXPORTED = frozenset("x")


class Invocation(NamedTuple):
    """A command that is expanded, and ready to run."""

    words: list[str]
    command: syntax.Simple | None = None

    @property
    def source(self) -> str:
        return self.command.whole.text if self.command else " ".join(self.words)


def new_shell(environment: Mapping[str, str]) -> State:
    return State({name: Variable(value, _EXPORTED, True) for name, value in environment.items()})


def _temporary_scope(state: State, variables: Mapping[str, str | None]) -> None:
    """Exports variables for one command. `assignments.leave_scope` takes them back."""
    state.hidden = (*state.hidden, ())
    for name, value in variables.items():
        assignments.make_local(state, name)
        state.variables[name] = Variable(value, _EXPORTED)


class Evaluator(Flow):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._call_depth = 0

    def _nested(self, body: syntax.Command, states: list[State]) -> list[State]:
        if self._call_depth == MAX_CALL_DEPTH:
            raise InputError(f"its script nests calls over {MAX_CALL_DEPTH} deep.")
        self._call_depth += 1
        states = self.run(body, states)
        self._call_depth -= 1
        return states

    def run_script(self, source: str, states: list[State]) -> list[State]:
        self.context.spend(len(source) / 50)
        script = syntax.parse(source)
        self.context.has_syntax_error |= not script.is_valid
        return self._nested(script.body, states)

    def _input(self, redirection: syntax.Redirection, expander: Expander) -> str | None:
        if document := redirection.document:
            return document.text if document.is_quoted else expander.text(document.text, "document")
        if redirection.operator.endswith("<<<"):
            return expander.text(redirection.target) + "\n"
        match words.parts_of(redirection.target):
            case [words.Substitution(is_process=True) as process]:
                return expander.substitute(process)
        return "" if redirection.target == "/dev/null" else None

    def redirected(
        self,
        redirections: tuple[syntax.Redirection, ...],
        state: State,
        run: Callable[[State], list[State]],
    ) -> list[State]:
        inputs = [r for r in redirections if re.fullmatch(r"0?<+", r.operator)]
        drops_output = any(re.fullmatch(r"(1?|&)>[>&|]?", r.operator) for r in redirections)
        if not inputs and not drops_output:
            return run(state)
        stdin, stdout = state.stdin, state.stdout
        ways = [(state, stdin)]
        if inputs:
            source = inputs[-1].document.text if inputs[-1].document else inputs[-1].target
            expanded = self.expansions(state, lambda e: self._input(inputs[-1], e), source)
            ways = [(expander.state, text) for expander, text in expanded]
        ends = []
        for way, text in ways:
            way.stdin = text
            way.stdout = None if drops_output else stdout
            ends += run(way)
        for end in ends:
            end.stdin = stdin if inputs else end.stdin
            end.stdout = stdout if drops_output else end.stdout
        return ends

    def run_simple(self, command: syntax.Simple, state: State) -> list[State]:
        ends = []
        expanded = self.expansions(state, lambda e: self._expand(command, e), command.whole.text)
        for expander, (invocation, variables) in expanded:
            if not invocation.words:
                # As in `$(< file)`.
                if not command.words:
                    expander.state.write(UNKNOWN_OUTPUT)
                ends.append(expander.state)
                continue
            run = functools.partial(self._invoke_with, variables, invocation)
            ends += self.redirected(command.redirections, expander.state, run)
        is_exit = [word.text for word in command.words[:1]] == ["exit"]
        if is_exit or any(end.status == 1 and "errexit" in end.options for end in ends):
            self.context.last_exit = command
        return ends

    def _test(self, source: str, expander: Expander) -> None:
        """Runs `[[ ... ]]` or `(( ... ))`."""
        if source.startswith("[["):
            answer = conditions.conditional(source, expander)
        else:
            value = expander.number(expander.text(source[2:-2], "quoted"))
            answer = None if unknown.is_unknown(value) else value != "0"
        expander.state.status = (
            self.context.ask_status(source) if answer is None else int(not answer)
        )

    def _expand(
        self, command: syntax.Simple, expander: Expander
    ) -> tuple[Invocation, dict[str, str]]:
        """Returns what to run and its own variables. What needs no running is done here."""
        texts = [word.text for word in command.words]
        prefix = list(itertools.takewhile(bool, map(ASSIGNMENT.fullmatch, texts)))
        rest = texts[len(prefix) :]
        state = expander.state
        if len(rest) == 1 and rest[0].startswith(("[[", "((")):
            self._test(rest[0], expander)
            return Invocation([]), {}
        if rest[:1] and rest[0] in DECLARATIONS:
            assignments.declare(rest[0], rest[1:], expander)
            state.status = 0
            return Invocation([]), {}
        fields = [field for text in rest for field in expander.fields(text)]
        if len(fields) > words.MAX_WORDS:
            raise InputError(f"a command in its script has over {words.MAX_WORDS:,} words.")
        if fields:
            _temporary_scope(state, {})
        for assignment in filter(None, prefix):
            if fields:
                outer_value = state.get(assignment["name"])
                assignments.make_local(state, assignment["name"])
                state.set(assignment["name"], outer_value)
            assignments.run_assignment(assignment, expander)
        if not fields:
            # The status of an assignment is that of its last substitution.
            if not re.search(r"\$\((?!\()|`", command.whole.text):
                state.status = 0
            return Invocation([]), {}
        variables = {name: str(state.get(name)) for name, _ in state.hidden[-1]}
        assignments.leave_scope(state)
        return Invocation(fields, command), variables

    def _invoke_with(
        self, variables: Mapping[str, str | None], invocation: Invocation, state: State
    ) -> list[State]:
        if not variables:
            return self.invoke(invocation, state)
        _temporary_scope(state, variables)
        ends = self.invoke(invocation, state)
        for end in ends:
            assignments.leave_scope(end)
        return ends

    def invoke(self, invocation: Invocation, state: State) -> list[State]:
        name, *arguments = invocation.words
        if name in self.context.aliases:
            self.context.not_followed[f"the alias {unknown.reveal(name)}"] = None
        if name in state.functions:
            return self._call(state.functions[name], arguments, state)
        if name in ("source", ".") and arguments:
            return self._source(arguments, state)
        if name == "eval":
            return self._eval(" ".join(arguments), state)
        if name == "exec" and arguments:
            ends = self._run_program(invocation._replace(words=arguments), state)
            for end in ends:
                end.jump = Jump("exit")
            return ends
        if name in ("command", "builtin") and arguments and not arguments[0].startswith("-"):
            invocation = invocation._replace(words=arguments)
            name, *arguments = arguments
        if builtin := builtins.find(name, arguments):
            call = builtins.Call(name, arguments, invocation.source, self._expander(state))
            state.status = builtin(call)
            return [state]
        return self._run_program(invocation, state)

    def _call(self, body: syntax.Command, arguments: list[str], state: State) -> list[State]:
        state.hidden = (*state.hidden, ())
        assignments.make_local(state, ARGUMENTS)
        state.set(ARGUMENTS, Array.of(arguments))
        ends = self._returned(self._nested(body, [state]))
        for end in ends:
            assignments.leave_scope(end)
        return ends

    def _returned(self, states: list[State]) -> list[State]:
        for state in states:
            if state.jump == Jump("return"):
                state.jump = None
        return states

    def _eval(self, source: str, state: State) -> list[State]:
        state.status = 0
        if unknown.is_wholly_unknown(source):
            self.context.missing_scripts[f"eval {unknown.reveal(source)}"] = None
            return [state]
        return self.run_script(source, [state])

    def _read_script(self, path: str, state: State) -> tuple[str, str | None]:
        """Returns the script's absolute path, and its text if it can be read here."""
        path = builtins.absolute_path(path, self._expander(state))
        file = None if unknown.is_unknown(path) else self.context.find_file(path)
        try:
            return path, read_text(file, MAX_SCRIPT_BYTES) if file else None
        except (InputError, ValueError):
            return path, None

    def _source(self, arguments: list[str], state: State) -> list[State]:
        path, text = self._read_script(arguments[0], state)
        state.status = 0
        if text is None:
            self.context.missing_scripts[unknown.reveal(arguments[0])] = None
            return [state]
        restored = ["BASH_SOURCE", ARGUMENTS] if arguments[1:] else ["BASH_SOURCE"]
        outer_values = {name: state.get(name) for name in restored}
        state.set("BASH_SOURCE", path)
        if arguments[1:]:
            state.set(ARGUMENTS, Array.of(arguments[1:]))
        ends = self._returned(self.run_script(text, [state]))
        for end in ends:
            for name, value in outer_values.items():
                end.set(name, value)
        return ends

    def _shell_script(
        self, command_words: Sequence[str], state: State
    ) -> invocations.ShellCall | None:
        """Returns the script that the command runs in another shell, if it is worth reading."""
        if shell := invocations.unwrap(command_words, invocations.SHELLS):
            call = invocations.shell_call(shell.words)
        elif "/" in command_words[0]:
            call = invocations.ShellCall(None, command_words[0], list(command_words), frozenset())
        else:
            return None
        if call is None or call.path is None:
            return call
        _, text = self._read_script(call.path, state)
        is_shell = text is not None and (shell or re.match(r"#!.*sh\b", text))
        return call._replace(script=text) if text and is_shell and _MAY_START.search(text) else None

    def start_shell(self, call: invocations.ShellCall, state: State) -> list[State]:
        """Runs a script in a shell of its own. This and `invoke` are the ways in."""
        try:
            return self._run_in_new_shell(call, state)
        except RecursionError:
            raise InputError("its script is nested too deeply.") from None

    def _run_in_new_shell(self, call: invocations.ShellCall, state: State) -> list[State]:
        child = State(
            state.exported | {"PWD": state.variables.get("PWD", Variable())},
            options=call.options,
            stdin=state.stdin,
            stdout=state.stdout,
            starts=state.starts,
            conditions=state.conditions,
        )
        child.set("0", call.arguments[0])
        child.set("BASH_SOURCE", call.path)
        child.set(ARGUMENTS, Array.of(call.arguments[1:]))
        return [self.after_child(state, end) for end in self.run_script(call.script or "", [child])]

    def _run_program(self, invocation: Invocation, state: State) -> list[State]:
        name, *arguments = invocation.words
        output = PROGRAMS[name](arguments, state.stdin) if name in PROGRAMS else None
        # A message that nothing reads need not be worked out.
        if output is not None or (name == "printf" and state.stdout is None):
            state.write(output or "")
            state.status = 0
            return [state]
        if self.context.is_start(invocation.words):
            self._record_start(invocation, state)
        elif call := self._shell_script(invocation.words, state):
            shell = invocations.unwrap(invocation.words, invocations.SHELLS)
            _temporary_scope(state, shell.variables if shell else {})
            ends = self.start_shell(call, state)
            for end in ends:
                assignments.leave_scope(end)
            return ends
        else:
            self.context.external_commands[invocation.command, tuple(invocation.words)] = None
        state.write(UNKNOWN_OUTPUT)
        state.status = self.context.ask_status(invocation.source)
        return [state]

    def _record_start(self, invocation: Invocation, state: State) -> None:
        exported = state.exported
        self.context.spend(len(exported) / VARIABLES_PER_STEP + len(state.starts))
        exported.pop("PWD", None)
        start = Start(
            words=tuple(invocation.words),
            environment=tuple((name, str(variable.value)) for name, variable in exported.items()),
            own_names=frozenset(name for name in exported if not exported[name].is_inherited),
            command=invocation.command,
        )
        # A loop that restarts the server starts no second one.
        if not any(earlier[:2] == start[:2] for earlier in state.starts):
            state.starts = (*state.starts, start)
