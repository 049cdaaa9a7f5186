"""The fields of a request that an experiment may set under `request`, and what they change."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from genesis_lab.errors import InputError, unknown
from genesis_lab.privacy import is_secret
from genesis_lab.schema import snake_case

THINKING_BUDGET = "thinking_token_budget"
# A field of chat requests. It goes to the chat template when the prompt is built.
TEMPLATE_OPTIONS = "chat_template_kwargs"

_WHOLE_NUMBER = "a whole number"
_NUMBER = "a number"
_SWITCH = "true or false"
_TEXT = "text"
_LIST = "a list"
_TEXT_OR_LIST = "text or a list"
_MAPPING = "a mapping"
_TYPES: dict[str, tuple[type, ...]] = {
    _WHOLE_NUMBER: (int,),
    _NUMBER: (int, float),
    _SWITCH: (bool,),
    _TEXT: (str,),
    _LIST: (list,),
    _TEXT_OR_LIST: (str, list),
    _MAPPING: (dict,),
}
# A test holds the three tables below to vLLM's /v1/completions, which ignores a misspelt field.
# With these, a greedy answer is still the model's most likely tokens, and so can be checked.
_KEEPING_GREEDY_TOKENS = {
    TEMPLATE_OPTIONS: _MAPPING,
    "ignore_eos": _SWITCH,
    "include_stop_str_in_output": _SWITCH,
    "logprob_token_ids": _LIST,
    "logprobs": _WHOLE_NUMBER,
    "max_tokens": _WHOLE_NUMBER,
    "min_p": _NUMBER,
    "priority": _WHOLE_NUMBER,
    "prompt_logprobs": _WHOLE_NUMBER,
    "repetition_detection": _MAPPING,
    "return_tokens_as_token_ids": _SWITCH,
    "return_weight_versions": _SWITCH,
    "routed_experts_prompt_start": _WHOLE_NUMBER,
    "seed": _WHOLE_NUMBER,
    "session_id": _TEXT,
    "skip_special_tokens": _SWITCH,
    "spaces_between_special_tokens": _SWITCH,
    "stop": _TEXT_OR_LIST,
    "stop_token_ids": _LIST,
    "stream_interval": _WHOLE_NUMBER,
    "temperature": _NUMBER,
    "top_k": _WHOLE_NUMBER,
    "top_p": _NUMBER,
    "user": _TEXT,
}
_STEERING = {
    THINKING_BUDGET: _WHOLE_NUMBER,
    "allowed_token_ids": _LIST,
    "bad_words": _LIST,
    "ec_transfer_params": _MAPPING,
    "frequency_penalty": _NUMBER,
    "kv_transfer_params": _MAPPING,
    "logit_bias": _MAPPING,
    "min_tokens": _WHOLE_NUMBER,
    "presence_penalty": _NUMBER,
    "repetition_penalty": _NUMBER,
    "response_format": _MAPPING,
    "structured_outputs": _MAPPING,
    "truncate_prompt_tokens": _WHOLE_NUMBER,
    "truncation_side": _TEXT,
    "vllm_xargs": _MAPPING,
    "watermarking": _SWITCH,
}
RESERVED = {
    **dict.fromkeys(
        ("prompt", "prompt_embeds", "suffix", "add_special_tokens"),
        "the workload builds the prompt",
    ),
    **dict.fromkeys(
        ("stream", "stream_options", "return_token_ids", "echo", "request_id", "cache_salt"),
        "the runner needs its own value to time the request",
    ),
    **dict.fromkeys(
        ("n", "use_beam_search", "length_penalty"), "a timed request has one streamed answer"
    ),
    **dict.fromkeys(
        ("mm_payload", "return_mm_kwargs", "return_token_offsets"),
        "vLLM ignores it when it generates",
    ),
    "model": "use the experiment's own `model` key",
}
SETTABLE = _KEEPING_GREEDY_TOKENS | _STEERING
# A grammar allows nothing after its end.
GRAMMARS = frozenset({"structured_outputs", "response_format"})
STOP_RULES = frozenset({"stop", "stop_token_ids", "repetition_detection"})
_MINIMUMS = {THINKING_BUDGET: 0, "max_tokens": 1, "min_tokens": 0, "temperature": 0}
_SYNONYMS = {
    "thinking_budget": THINKING_BUDGET,
    "reasoning_budget": THINKING_BUDGET,
    "max_completion_tokens": "max_tokens",
    "enable_thinking": f"{TEMPLATE_OPTIONS}.enable_thinking",
    "reasoning_effort": f"{TEMPLATE_OPTIONS}.reasoning_effort",
    "guided_grammar": "structured_outputs.grammar",
    "guided_json": "structured_outputs.json",
}


def normalised(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields under their snake_case names, with their values as JSON has them."""
    result = {}
    for key, value in fields.items():
        name = snake_case(key)
        if name in result:
            raise InputError(f"the request field {name} is given twice.")
        try:
            result[name] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError):
            raise InputError(f"{name} has a value that JSON cannot hold.") from None
    return result


def _named_texts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yields each text inside a value, with the nearest key above it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list):
        for item in value:
            yield from _named_texts(name, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield "", key
            yield from _named_texts(key, item)


def _check_value(name: str, value: Any) -> None:
    if any(is_secret(key, text) for key, text in _named_texts(name, value)):
        raise InputError(f"{name} seems to hold a secret, which would be saved in the run folder.")
    expected = SETTABLE[name]
    if type(value) not in _TYPES[expected]:
        sweep = f" To compare several values, write `sweep: {{request.{name}: [...]}}`."
        raise InputError(f"{name} is {expected}.{sweep if isinstance(value, list) else ''}")
    if name in _MINIMUMS and value < _MINIMUMS[name]:
        no_limit = " For no limit, write null." if name == THINKING_BUDGET else ""
        raise InputError(f"{name} is {_MINIMUMS[name]} or more, not {value}.{no_limit}")


def check(fields: Mapping[str, Any]) -> None:
    """Raises an InputError for a normalised field that cannot be sent. None leaves one unset."""
    for name, value in fields.items():
        if name in RESERVED:
            raise InputError(f"the request field {name} cannot be set: {RESERVED[name]}.")
        if name not in SETTABLE:
            raise unknown("request field", name, SETTABLE, _SYNONYMS)
        if value is not None:
            _check_value(name, value)


def steering(fields: Mapping[str, Any]) -> list[str]:
    """Returns the fields that can make a greedy token differ from the model's most likely one."""
    return [name for name in fields if name not in _KEEPING_GREEDY_TOKENS]
