"""Checks engine options against those of `vllm serve`, and spells them as its arguments."""

import functools
import json
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

from genesis_lab.catalogue.declaration import OFF, ON, number
from genesis_lab.errors import InputError, unknown
from genesis_lab.schema import snake_case
from genesis_lab.server.spec import PARALLEL_SIZES

_RUNNER = "the runner chooses it, and binds to loopback"
_SECRET = "it would be saved in the run folder; export {} instead"
RESERVED = {
    "host": _RUNNER,
    "port": _RUNNER,
    "uds": _RUNNER,
    "served_model_name": "the runner uses it to recognise its server",
    "model": "use the experiment's own `model` key",
    "config": "write its options in the experiment, so that they are recorded",
    "device_ids": "set CUDA_VISIBLE_DEVICES instead",
    **dict.fromkeys(("spec_method", "spec_model", "spec_tokens"), "use speculative_config"),
    "api_key": _SECRET.format("VLLM_API_KEY"),
    "hf_token": _SECRET.format("HF_TOKEN"),
}
_READ_BY_RUNNER: dict[str, type[int | float]] = {
    "gpu_memory_utilization": float,
    **dict.fromkeys(PARALLEL_SIZES, int),
}


@functools.cache
def known_options() -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = json.loads(
        resources.files(__package__).joinpath("engine_options.json").read_text()
    )
    return options


def _switch(name: str, value: Any) -> bool:
    word = str(value).lower()
    if word not in ON + OFF:
        raise InputError(f"{name} is true or false, not {value!r}.")
    return word in ON


def _nested(name: str, value: Any, keys: list[str]) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except json.JSONDecodeError as error:
            raise InputError(f"{name} is neither a mapping nor JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{name} is a mapping, not {value!r}.")
    for key in value:
        if snake_case(key) not in keys:
            raise unknown(f"key of {name}", key, keys)
    return {snake_case(key): item for key, item in value.items()}


def _value(name: str, value: Any) -> Any:
    option = known_options()[name]
    if value is None:
        return None
    if option.get("kind") in ("switch", "flag"):
        return _switch(name, value)
    if "keys" in option:
        return _nested(name, value, option["keys"])
    if "choices" in option and str(value) not in option["choices"]:
        for choice in option["choices"]:
            if choice.lower() == str(value).lower():
                return choice
        raise unknown(name, str(value), option["choices"])
    if name in _READ_BY_RUNNER:
        kind = _READ_BY_RUNNER[name]
        try:
            return number(kind, 0, 1 if kind is float else 1024)(str(value))
        except ValueError as error:
            raise InputError(f"{name} is {value!r}: {error}.") from None
    # Compose files quote their numbers.
    is_number = isinstance(value, str) and re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", value)
    return int(value) if is_number else value


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options under their snake_case names. `None` stands for vLLM's default."""
    result = {}
    for key, value in options.items():
        name = snake_case(key)
        if name in RESERVED:
            raise InputError(f"the engine option {name} cannot be set here: {RESERVED[name]}.")
        if name not in known_options():
            raise unknown("engine option", key, known_options())
        if name in result:
            raise InputError(f"the engine option {name} is given twice.")
        result[name] = _value(name, value)
    return result


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, and `None` removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            value = merged(result[key], value)
        result[key] = value
    return {key: value for key, value in result.items() if value is not None}


def arguments(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        flag, kind = name.replace("_", "-"), known_options()[name].get("kind")
        if kind == "switch":
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif kind == "flag":
            words += [f"--{flag}"] * value
        elif kind == "list" and isinstance(value, list):
            words += [f"--{flag}", *map(_text, value)]
        else:
            words.append(f"--{flag}={_text(value)}")
    return words


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
