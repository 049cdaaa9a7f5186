"""Finds the start of vLLM in a systemd unit."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from genesis_lab.deployments.bash import unknown
from genesis_lab.deployments.launches import script_file, ways
from genesis_lab.deployments.launches.interpolation import MAX_ENV_FILE_BYTES, Variables
from genesis_lab.deployments.launches.launch import Launch, Unknowns, host_path
from genesis_lab.deployments.launches.launchers import systemd_syntax
from genesis_lab.deployments.limits import MAX_SCRIPT_BYTES, check_length
from genesis_lab.errors import InputError
from genesis_lab.files import read_text
from genesis_lab.findings import Finding

# The limit on each of: drop-ins, env files and commands.
MAX_ENTRIES = 100
# systemd sets these itself, from the machine's user database and its own configuration.
_MACHINE_VARIABLES = {"HOME", "USER", "LOGNAME", "SHELL", "PATH", "XDG_RUNTIME_DIR"}


def _check_count(entries: Sequence[object], what: str) -> None:
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"it has over {MAX_ENTRIES} {what}.")


def _read_settings(path: Path, text: str | None) -> dict[str, list[str]]:
    """Returns the values of each key of [Service], with the drop-ins beside the unit applied."""
    drop_ins = sorted(path.with_name(f"{path.name}.d").glob("*.conf"))
    _check_count(drop_ins, "drop-ins")
    unit = read_text(path, MAX_SCRIPT_BYTES) if text is None else text
    text = "\n\n".join([unit, *(read_text(file, MAX_SCRIPT_BYTES) for file in drop_ins)])
    if len(text) > MAX_SCRIPT_BYTES:
        raise InputError(f"with its drop-ins it is larger than {MAX_SCRIPT_BYTES // 1024} KiB.")
    settings: dict[str, list[str]] = {}
    for key, value in systemd_syntax.service_settings(text):
        if value:
            settings.setdefault(key, []).append(value)
        else:
            settings.pop(key, None)
    return settings


class _Unit:
    """A unit's settings and variables. The variables of the user's shell never reach it."""

    def __init__(self, path: Path, assumptions: Sequence[str], text: str | None) -> None:
        self._path = path
        self._settings = _read_settings(path, text)
        self._assumptions = assumptions
        self._unknown_setup: Unknowns = {}
        self._findings: list[Finding] = []
        self._lacks_env_file = False
        self._variables = Variables({})
        for value in self._settings.get("Environment", []):
            for assignment in systemd_syntax.split(value):
                name, equals, assigned = self._expand_specifiers(assignment).partition("=")
                if equals and name.isidentifier():
                    self._variables.values[name] = assigned
        # These override Environment=, wherever they stand.
        env_files = self._settings.get("EnvironmentFile", [])
        _check_count(env_files, "env files")
        for value in env_files:
            self._add_env_file(value)

    def _specifier(self, match: re.Match[str]) -> str:
        stem = self._path.name.removesuffix(".service")
        prefix, _, instance = stem.partition("@")
        known = {"%": "%", "p": prefix, "i": instance or None}
        known["I"] = instance.replace("-", "/") or None
        if not stem.endswith("@"):
            known |= {"n": f"{stem}.service", "N": stem}
        return known.get(match[1]) or unknown.ask_value(match[0], self._assumptions)

    def _expand_specifiers(self, text: str) -> str:
        return check_length(re.sub(r"%([%A-Za-z])", self._specifier, check_length(text)))

    def _add_env_file(self, value: str) -> None:
        name = self._expand_specifiers(value.removeprefix("-"))
        file = host_path(self._path.parent, name.replace("\0", ""))
        try:
            if not os.path.isfile(file):  # noqa: PTH113
                raise InputError("it is not here.")
            text = self._variables.count_towards_limit(read_text(file, MAX_ENV_FILE_BYTES))
        except InputError as error:
            self._lacks_env_file = True
            message = f"The env file {unknown.reveal(name)} was not read: {error}"
            self._findings.append(Finding("note" if value.startswith("-") else "warning", message))
            if asked := unknown.questions(name):
                self._unknown_setup["its env file"] = asked
        else:
            self._variables.values |= systemd_syntax.parse_env_file(text)

    def _is_unknown(self, name: str) -> bool:
        may_be_set = self._lacks_env_file or name in _MACHINE_VARIABLES
        return may_be_set and name not in self._variables.values

    def _lookup(self, name: str) -> str:
        if self._is_unknown(name):
            return unknown.ask_value(f"${name}", self._assumptions)
        return self._variables.substitute(name, "") or ""

    def _expand_variables(self, word: str) -> list[str]:
        """`$NAME` counts only as a whole word, and is split. `${NAME}` is never split."""
        if re.fullmatch(r"\$[A-Za-z_]\w*", word):
            return systemd_syntax.split(self._lookup(word[1:]))
        pattern = r"\$\$|\$\{(\w+)\}"
        expanded = re.sub(pattern, lambda match: self._lookup(match[1]) if match[1] else "$", word)
        return [check_length(expanded)]

    def _expand_command(self, quoted_words: list[str]) -> list[str]:
        program, *arguments = map(systemd_syntax.unquote, quoted_words)
        bare_program = program.lstrip("@-:+!|")
        prefixes = program.removesuffix(bare_program)
        if "@" in prefixes:
            # The second word is the name that the program is told it has.
            arguments = arguments[1:]
        words = [self._expand_specifiers(word) for word in [bare_program, *arguments]]
        if ":" not in prefixes:
            words = [part for word in words for part in self._expand_variables(word)]
        return ["sh", "-c", " ".join(words)] if "|" in prefixes else words

    def _commands(self, key: str) -> list[list[str]]:
        """Returns the expanded commands of a key such as ExecStart."""
        quoted_commands: list[list[str]] = []
        for value in self._settings.get(key, []):
            quoted_commands.append([])
            for word in systemd_syntax.quoted_words(value):
                if word == ";":
                    quoted_commands.append([])
                else:
                    quoted_commands[-1].append(word)
        _check_count(quoted_commands, "commands")
        return [self._expand_command(words) for words in quoted_commands if words]

    def _working_directory(self) -> Path:
        """Returns WorkingDirectory, or the unit's own folder if that is not set or not known."""
        value = self._settings.get("WorkingDirectory", ["."])[-1].removeprefix("-")
        folder = self._expand_specifiers(re.sub(r"^~$", "%h", value)).replace("\0", "")
        asked = unknown.questions(folder)
        if asked and any("--config" in command for command in self._settings.get("ExecStart", [])):
            self._unknown_setup["its working directory"] = asked
        return self._path.parent if asked else host_path(self._path.parent, folder)

    def launches(self) -> Iterator[Launch]:
        """Yields a launch for each ExecStart that starts vLLM."""
        folder = self._working_directory()
        removed = " ".join(self._settings.get("UnsetEnvironment", [])).split()
        variables = {
            name: value for name, value in self._variables.values.items() if name not in removed
        }
        preparations = [(None, tuple(words)) for words in self._commands("ExecStartPre")]
        for words in self._commands("ExecStart"):
            # `bash -c` expands what systemd left.
            names = set(re.findall(r"\$\{?([A-Za-z_]\w*)", " ".join(words)))
            environ = {name: self._lookup(name) for name in names if self._is_unknown(name)}
            launch = Launch("vllm", folder, self._assumptions)
            script_file.read_command(launch, words, variables, environ)
            if launch.is_vllm:
                launch.other_commands += [] if launch.in_container else preparations
                launch.unknown_setup |= self._unknown_setup
                launch.findings += self._findings
                launch.findings += ways.unset_findings(self._variables.missing)
                yield launch


def read_launches(
    path: Path, assumptions: Sequence[str] = (), text: str | None = None
) -> list[Launch]:
    """Returns one launch per start of vLLM, and raises InputError if there is none."""
    if launches := list(_Unit(path, assumptions, text).launches()):
        return launches
    raise InputError(
        "its ExecStart is no `vllm serve`, and no `docker run` of a vLLM image. "
        "If it starts a script or a compose file, give that file instead."
    )
