"""What all ways through a script share: its surroundings, a limit on work, and what was noticed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from genesis_lab.deployments.bash import unknown
from genesis_lab.deployments.bash.state import Status
from genesis_lab.deployments.bash.syntax import Simple
from genesis_lab.errors import InputError

MAX_STEPS = 20_000
# Handling this many characters, or copying this many variables, counts as one step.
CHARS_PER_STEP = 200
VARIABLES_PER_STEP = 100


@dataclass
class Context:
    # Returns whether a command's words may start a server.
    is_start: Callable[[Sequence[str]], bool]
    # Returns this machine's file for an absolute path that the script names, if it can have one.
    find_file: Callable[[str], Path | None]
    # The values of `--assume`.
    assumptions: Sequence[str] = ()

    # The dicts with no values are ordered sets.
    external_commands: dict[tuple[Simple | None, tuple[str, ...]], None] = field(
        default_factory=dict
    )
    # Scripts that were sourced but could not be read.
    missing_scripts: dict[str, None] = field(default_factory=dict)
    # The names that `alias` has defined, and the aliases and traps that may change the launch.
    aliases: set[str] = field(default_factory=set)
    not_followed: dict[str, None] = field(default_factory=dict)
    # Variables that were read, and those among them that had neither a value nor a default.
    read_names: dict[str, None] = field(default_factory=dict)
    unset_names: dict[str, None] = field(default_factory=dict)
    has_syntax_error: bool = False
    last_exit: Simple | None = None
    num_forks: int = 0
    _steps: float = 0

    def spend(self, steps: float = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InputError(f"its script takes over {MAX_STEPS:,} steps. Is a loop endless?")

    def ask_value(self, source: str) -> str:
        return unknown.ask_value(source, self.assumptions)

    def ask_status(self, source: str) -> Status:
        """Returns the status that `--assume` gives this condition, or else its mark."""
        holds = unknown.assumed_truth(source, self.assumptions)
        return unknown.condition_mark(source) if holds is None else int(not holds)
