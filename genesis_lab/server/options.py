"""Checks engine options against those of `vllm serve`, and spells them as its arguments."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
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
WITHOUT_MEMORY = ("host", "port", "uds", "served_model_name", "api_key", "hf_token", "device_ids")
_SHORT_FLAGS = {
    "-tp": "tensor_parallel_size",
    "-pp": "pipeline_parallel_size",
    "-dp": "data_parallel_size",
    "-q": "quantization",
    "-cc": "compilation_config",
    "-sc": "speculative_config",
    "-ac": "attention_config",
}
_READ_BY_RUNNER: dict[str, type[int | float]] = {
    "gpu_memory_utilization": float,
    **dict.fromkeys(PARALLEL_SIZES, int),
}
# Beside the options of the kind `list`: those that take a list as JSON, and the nested keys that
# take one. A test compares them with the types that vLLM declares.
JSON_LIST_OPTIONS = ("allowed_headers", "allowed_methods", "allowed_origins")
NESTED_LIST_KEYS = {
    "compilation_config": (
        "compile_ranges_endpoints",
        "compile_sizes",
        "cudagraph_capture_sizes",
        "custom_ops",
        "decode_cudagraph_capture_request_sizes",
        "decoder_replay_cudagraph_capture_sizes",
        "encoder_cudagraph_token_budgets",
        "prefill_cudagraph_capture_token_sizes",
        "splitting_ops",
    ),
    "ir_op_priority": (
        "fused_add_rms_norm",
        "gelu_and_mul_sparse",
        "rms_norm",
        "rotary_embedding",
        "rotary_embedding_query_only",
    ),
    "pooler_config": ("returned_token_ids",),
    "profiler_config": ("torch_profiler_activities",),
    "speculative_config": ("num_speculative_tokens_per_batch_size", "synthetic_acceptance_rates"),
}


class UnexpectedListError(InputError):
    """An option that takes one value was given a list. A nested `option` has a dotted name."""

    def __init__(self, option: str, values: Sequence[Any]) -> None:
        super().__init__(option, values)
        self.option = option
        self.values = values

    def __str__(self) -> str:
        return f"{self.option} takes one value, not a list."


def _refuse_list(option: str, value: Any) -> None:
    if isinstance(value, list | tuple):
        raise UnexpectedListError(option, value)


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
    for key, item in value.items():
        if snake_case(key) not in keys:
            raise unknown(f"key of {name}", key, keys)
        # Deeper levels are left to vLLM, since their keys are not known here.
        if snake_case(key) not in NESTED_LIST_KEYS.get(name, ()):
            _refuse_list(f"{name}.{snake_case(key)}", item)
    return {snake_case(key): item for key, item in value.items()}


def _value(name: str, value: Any) -> Any:
    option = known_options()[name]
    if value is None:
        return None
    if option.get("kind") != "list" and name not in JSON_LIST_OPTIONS:
        _refuse_list(name, value)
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


def check_experiment_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Checks an experiment's `engine`. A misplaced list gets a pointer to the key `sweep`."""
    try:
        return checked(options)
    except UnexpectedListError as error:
        levels = json.dumps(error.values, default=str)
        if not error.values or len(levels) > 80:
            levels = "[...]"
        raise InputError(
            f"{error} To compare several values, write `sweep: {{{error.option}: {levels}}}`."
        ) from None


def parsed(words: Sequence[str]) -> dict[str, Any]:
    """From the flags of a `vllm serve` line."""
    groups: list[list[str]] = []
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            groups.append(word.split("=", 1))
        elif groups:
            groups[-1].append(word)
        else:
            raise InputError(f"{word[:40]!r} follows no flag.")
    given: dict[str, Any] = {}
    for flag, *values in groups:
        flag, *path = flag.split(".")
        name, value = _SHORT_FLAGS.get(flag) or snake_case(flag), _word(values)
        if name not in known_options() and name.removeprefix("no_") in known_options():
            name, value = name.removeprefix("no_"), False
        if value is True and not path and "kind" not in known_options().get(name, {"kind": ""}):
            raise InputError(f"{flag} needs a value.")
        for key in reversed(path):
            value = {snake_case(key): value}
        if name in given and path:
            given[name] = checked({name: given[name]})[name]
        given = merged(given, {name: value})
    return given


def _word(values: list[str]) -> Any:
    if len(values) != 1:
        return values or True
    try:
        return json.loads(values[0])
    except (ValueError, RecursionError):
        return values[0]


def whole_number(options: Mapping[str, Any], name: str) -> int | None:
    """As vLLM reads it: 32k is 32,000 and 32K is 32,768. None if vLLM is left to choose."""
    given = str(options.get(name, "auto"))
    if given in ("auto", "-1"):
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([kmgKMG]?)", given)
    if not match or not float(match[1]):
        raise InputError(f"{name} is {given[:40]!r}, which is no positive number.")
    power = " kmg".index(match[2].lower() or " ")
    return int(float(match[1]) * (1024 if match[2].isupper() else 1000) ** power)


def merged(
    base: Mapping[str, Any], changes: Mapping[str, Any], keep_removals: bool = False
) -> dict[str, Any]:
    """Mappings merge key by key, and `None` removes a key, now or in a later merge."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            value = merged(result[key], value, keep_removals)
        result[key] = value
    return {key: value for key, value in result.items() if keep_removals or value is not None}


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
