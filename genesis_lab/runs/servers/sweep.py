"""A sweep: factors with several levels, each an engine option, a variable or a request field."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from genesis_lab.errors import InputError
from genesis_lab.runs.experiment import is_recorded
from genesis_lab.runs.servers.arms import (
    MAX_ARMS,
    Arm,
    check_engine,
    check_request,
    check_variables,
)
from genesis_lab.schema import snake_case
from genesis_lab.server.options import known_options
from genesis_lab.workloads.request_fields import SETTABLE

ENV_PREFIX = "env."
REQUEST_PREFIX = "request."
# A level is part of its arm's name, which a grammar would make unreadable.
MAX_REQUEST_LEVEL_LENGTH = 48
# A factor is named as in "kv_cache_dtype", "speculative_config.method", "env.NAME" or
# "request.thinking_token_budget".
Levels = dict[str, Any]


def flattened(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of a nested mapping under its dotted name."""
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def settings_of(arm: Arm) -> Levels:
    """Returns the options, variables and request fields of an arm, named as factors are."""
    return {
        **dict(flattened(arm.engine)),
        **dict(flattened(arm.env, ENV_PREFIX)),
        **dict(flattened(arm.request, REQUEST_PREFIX)),
    }


def overlap(one: str, other: str) -> bool:
    """Whether two dotted names are the same setting, or one lies inside the other."""
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def arm_at(factor: str, level: Any) -> Arm:
    if factor.startswith(ENV_PREFIX):
        return Arm.model_construct(env={factor.removeprefix(ENV_PREFIX): level})
    for key in reversed(factor.split(".")):
        level = {key: level}
    if factor.startswith(REQUEST_PREFIX):
        return Arm.model_construct(request=level["request"])
    return Arm.model_construct(engine=level)


def factor_name(key: str) -> str:
    """Returns the name of the option, variable or request field that a user's key stands for."""
    if key.startswith(("GENESIS_", "VLLM_")):
        return ENV_PREFIX + key
    section, _, rest = key.strip().partition(".")
    if section.lower() == "env":
        return ENV_PREFIX + rest
    if section.lower() == "request":
        # The keys inside a field are the user's own, such as a chat template's variables.
        field, dot, inner_keys = rest.partition(".")
        if not field:
            raise InputError("name a field of the request, as in request.thinking_token_budget.")
        return f"{REQUEST_PREFIX}{snake_case(field)}{dot}{inner_keys}"
    if section.lower() == "engine":
        return factor_name(rest)
    return ".".join(map(snake_case, key.split(".")))


def checked_level(factor: str, level: Any) -> Any:
    """Returns the level in the form that `engine`, `env` or `request` would give it."""
    arm = arm_at(factor, level)
    if arm.request:
        check_request(arm.request)
        label = level_label(level)
        if len(label) > MAX_REQUEST_LEVEL_LENGTH or not label.isprintable():
            raise InputError(
                f"a level of {factor} is too long to name an arm, or has a line break. Give each "
                "level a name under `arms`, with its own `request`."
            )
        return level
    if arm.env:
        (text,) = check_variables(arm.env).values()
        return text
    value: Any = check_engine(arm.engine)
    for key in factor.split("."):
        if not isinstance(value, dict):
            raise InputError(f"{factor} is not an option of vLLM.")
        value = value[key]
    return value


def _check_sweep(sweep: dict[str, Any], info: ValidationInfo) -> dict[str, list[Any]]:
    if is_recorded(info):
        return sweep
    checked: dict[str, list[Any]] = {}
    for key, levels in flattened(sweep):
        factor = factor_name(key)
        if factor == "patches":
            raise InputError("list patches under `patches`, and each is tried at every level.")
        if factor in SETTABLE and factor not in known_options():
            raise InputError(f"{factor} is a field of a request: write {REQUEST_PREFIX}{factor}.")
        if not isinstance(levels, list) or not 2 <= len(levels) <= MAX_ARMS:
            raise InputError(f"{factor} needs a list of 2 to {MAX_ARMS} levels.")
        if twin := next((other for other in checked if overlap(factor, other)), None):
            raise InputError(f"{factor} and {twin} set the same option.")
        checked[factor] = [checked_level(factor, level) for level in levels]
        labels = [level_label(level) for level in checked[factor]]
        if len(set(labels)) < len(labels):
            raise InputError(f"{factor} has the level {max(labels, key=labels.count)} twice.")
    if (count := math.prod(map(len, checked.values()))) > MAX_ARMS:
        raise InputError(f"its levels make {count:,} arms, and the limit is {MAX_ARMS}.")
    return checked


Sweep = Annotated[dict[str, Any], AfterValidator(_check_sweep)]


def level_label(level: Any) -> str:
    if level is None or level == "":
        return "unset"
    return level if isinstance(level, str) else json.dumps(level, sort_keys=True)


def factor_label(factor: str, sweep: Mapping[str, Any]) -> str:
    """Returns the last part of a factor's name, unless another factor ends in the same."""
    endings = [other.rpartition(".")[2] for other in sweep]
    ending = factor.rpartition(".")[2]
    return ending if endings.count(ending) == 1 else factor


def combinations(sweep: Mapping[str, list[Any]]) -> list[Levels]:
    return [dict(zip(sweep, levels, strict=True)) for levels in itertools.product(*sweep.values())]


def arm_name(base_name: str | None, levels: Levels) -> str:
    """Lists the factors in the alphabet's order, so that a run resumes if they are reordered."""
    parts = [f"{factor_label(f, levels)}={level_label(levels[f])}" for f in sorted(levels)]
    return ", ".join([base_name, *parts] if base_name else parts)


def at_levels(base: Arm, levels: Levels) -> Arm:
    for factor, level in levels.items():
        base = base.plus(arm_at(factor, level))
    return base
