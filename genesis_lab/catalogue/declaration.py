"""Everything that the CLI, the notebooks and the overlay know about a patch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.catalogue.traffic import Traffic, always_reached
from genesis_lab.errors import InputError

ON = ("1", "true", "yes", "on")
OFF = ("0", "false", "no", "off")


def read_variable(environ: Mapping[str, str], variable: str) -> str:
    """Without the spaces and quotes that an env file can leave. Empty if it is not set."""
    return environ.get(variable, "").strip().strip("'\"")


@dataclass(frozen=True)
class EngineFeatures:
    """The settings that decide whether a patch has anything to do."""

    kv_cache_dtype: str = "auto"
    speculative_method: str | None = None
    quantization: str | None = None
    has_experts: bool = False
    has_e4m3: bool = True
    has_gdn: bool = False
    has_untied_table_on_gpu: bool = False
    compiled: bool = False
    reasoning_parser: str | None = None
    tool_parser: str | None = None
    sharded: bool = False
    has_expert_groups: bool = False
    has_interleaved_gates: bool = False

    @property
    def turboquant(self) -> bool:
        return self.kv_cache_dtype.startswith("turboquant_")


@dataclass(frozen=True)
class Tunable:
    variable: str
    default: str
    meaning: str
    parse: Callable[[str], Any]
    # Whether setting it is enough to switch its patch on.
    enables: bool = False
    # Kept out of receipts and messages.
    secret: bool = False
    # What to tell the user about a value that is valid but will not be used.
    remark: Callable[[Any], str] = lambda _: ""

    def read(self, environ: Mapping[str, str]) -> Any:
        text = read_variable(environ, self.variable) or self.default
        try:
            return self.parse(text)
        except ValueError as error:
            shown = self.variable if self.secret else f"{self.variable}={text!r}"
            raise InputError(f"{shown}: {error}") from None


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


def one_of(*choices: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text not in map(str, choices):
            raise ValueError(f"expected one of {', '.join(map(str, choices))}")
        return int(text)

    return parse


def switch(text: str) -> bool:
    if text.lower() not in ON + OFF:
        raise ValueError(f"expected on ({', '.join(ON)}) or off ({', '.join(OFF)})")
    return text.lower() in ON


def optional(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """For a tunable with no default: None when it is not set."""
    return lambda text: parse(text) if text else None


@dataclass(frozen=True)
class Patch:
    id: str
    name: str
    flag: str
    purpose: str
    applies_when: str
    # A forecast from the settings alone. Where `why_inapplicable` is given, that has the last word.
    applies: Callable[[EngineFeatures], bool]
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
    # Its work is over before the first request.
    at_boot: bool = False
    alias_of: str | None = None
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    tunables: tuple[Tunable, ...] = ()
    # Of the code in `depends_on`, for a patch of another package. Ours are in fingerprints.json.
    fingerprint: str = ""
    # Shows its fault or cost without a server. Called in a fresh process, with and without it.
    demo: Callable[[], str] | None = None
    # It has nothing to install: `basis` says how we know, and `instead` what to do.
    retired: bool = False
    basis: str = ""
    instead: str = ""
    # Called in each worker once the model is loaded. None means that the patch applies.
    why_inapplicable: Callable[[LoadedModel], str | None] | None = None
    # The pieces of vLLM that only that check reads. Unlike `depends_on` they are never imported,
    # and a boot goes on without them.
    check_depends_on: tuple[str, ...] = ()
    # Why a workload could not reach a patch that applies. None means that it should have run.
    why_unreached: Callable[[Traffic], str | None] = always_reached

    def alias(self, id_: str, name: str, flag: str, purpose: str, credit: str = "") -> "Patch":
        """Another id for the same switch."""
        same = replace(self, alias_of=self.id, credit=credit or self.credit)
        return replace(same, id=id_, name=name, flag=flag, purpose=purpose)

    @property
    def fingerprinted(self) -> tuple[str, ...]:
        """Every piece of vLLM whose change calls for a review of this patch."""
        return (*self.depends_on, *self.check_depends_on)

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([f"GENESIS_ENABLE_{self.id.upper()}", self.flag]))

    @property
    def off_flags(self) -> tuple[str, ...]:
        """These win over anything that switches it on."""
        return tuple(
            flag.replace("_ENABLE_", "_DISABLE_") for flag in self.flags if "_ENABLE_" in flag
        )
