"""Everything that the CLI, the notebooks and the overlay know about a patch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from genesis_lab.errors import InputError


@dataclass(frozen=True)
class Engine:
    """The settings that decide whether a patch has anything to do."""

    kv_cache_dtype: str = "auto"
    speculative_method: str | None = None

    @property
    def turboquant(self) -> bool:
        return self.kv_cache_dtype.startswith("turboquant_")


@dataclass(frozen=True)
class Tunable:
    variable: str
    default: str
    meaning: str
    parse: Callable[[str], Any]

    def read(self, environ: Mapping[str, str]) -> Any:
        text = environ.get(self.variable, "").strip() or self.default
        try:
            return self.parse(text)
        except ValueError as error:
            raise InputError(f"{self.variable}={text!r}: {error}") from None


def number(kind: type[int | float], low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if low <= (value := kind(text)) <= high:
                return value
        except ValueError:
            pass
        noun = "a whole number" if kind is int else "a number"
        raise ValueError(f"expected {noun} from {low} to {high}")

    return parse


@dataclass(frozen=True)
class Patch:
    id: str
    name: str
    flag: str
    purpose: str
    applies_when: str
    applies: Callable[[Engine], bool]
    # Called once in each vLLM process with the tunables' values. It alone may import vLLM.
    install: Callable[[Mapping[str, Any]], None]
    # What one count in a receipt stands for.
    counts: str
    # "module:attribute" of each piece of vLLM that the patch relies on.
    depends_on: tuple[str, ...]
    credit: str
    status: str = "live"
    exact: bool = True
    recommended: bool = False
    alias_of: str | None = None
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    tunables: tuple[Tunable, ...] = ()

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([f"GENESIS_ENABLE_{self.id.upper()}", self.flag]))
