"""Reads the flags of a user's `vllm serve` line, going on past the ones that are wrong."""

import re
from collections.abc import Sequence
from typing import Any

from genesis_lab.errors import InputError, nearest
from genesis_lab.findings import VLLM_VERSION, Finding
from genesis_lab.privacy import HIDDEN, masked
from genesis_lab.schema import snake_case
from genesis_lab.server import options

_FLAG = re.compile(r"--?[A-Za-z]")
# These stay text even where they look like a number.
_NAMES = ("model", "served_model_name", "revision", "tokenizer", "host")
_SECRETS = ("api_key", "hf_token")
_SIZES = ("max_model_len", "max_num_batched_tokens", "max_num_seqs", "kv_cache_memory_bytes")


def name_of(word: str) -> str:
    """The option that a flag sets. vLLM also takes any beginning that fits only one."""
    flag, known = re.split(r"[=.]", word)[0], options.known_options()
    (name,) = options.parsed([flag, "0"])
    longer = [option for option in known if option.startswith(name)]
    return longer[0] if len(longer) == 1 and flag.startswith("--") else name


def groups(words: Sequence[str]) -> list[tuple[str, slice]]:
    """Each option's name and its words. A word that belongs to no flag is the model."""
    found: list[tuple[str, slice]] = []
    room = 0
    for at, word in enumerate(words):
        if _FLAG.match(word):
            name = "optimization_level" if re.fullmatch(r"-O=?\d?", word) else name_of(word)
            kind = options.known_options().get(name, {"kind": "list"}).get("kind")
            is_whole = kind in ("switch", "flag") or "=" in word or re.fullmatch(r"-O\d", word)
            room = 0 if is_whole else len(words) if kind == "list" else 1
            found.append((name, slice(at, at + 1)))
        elif room:
            found[-1], room = (found[-1][0], slice(found[-1][1].start, at + 1)), room - 1
        else:
            found.append(("model", slice(at, at + 1)))
    return found


def _without_secrets(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(name, item) for item in value]
    return masked(name, value) if isinstance(value, str) else value


def _value(name: str, words: Sequence[str]) -> Any:
    flag, is_joined, first = words[0].partition("=")
    values = [masked("", word) for word in [*([first] if is_joined else []), *words[1:]]]
    if name in _SECRETS:
        return HIDDEN if any(values) or not values else ""
    if not _FLAG.match(flag):
        return masked("", words[0])
    if name in _NAMES and values:
        return values[0] if len(values) == 1 else values
    if re.fullmatch(r"-O\d", flag):
        return int(flag[2])
    negation = "no-" * (snake_case(flag) == f"no_{name}")
    spelt = f"--{negation}{name}" + "".join(flag.partition(".")[1:])
    whole = [f"{spelt}={values[0]}"] if is_joined else [spelt, *values]
    value = next(iter(options.parsed(whole).values()), None)
    return _without_secrets("" if name in options.known_options() else name, value)


def typed(name: str, value: Any) -> Any:
    """Raises if this release of vLLM would not take it."""
    if name not in options.known_options():
        match = nearest(name, options.known_options(), cutoff=0.8)
        hint = f" The nearest match is --{match.replace('_', '-')}." if match else ""
        raise InputError(f"vLLM {VLLM_VERSION} has no --{name.replace('_', '-')[:60]}.{hint}")
    if name in options.RESERVED:
        return value
    if name in _SIZES:
        return options.whole_number({name: value}, name) or value
    return options.checked({name: value})[name]


def engine_of(words: Sequence[str]) -> tuple[dict[str, Any], list[Finding]]:
    """The options by vLLM's own names, and what is wrong with them."""
    engine: dict[str, Any] = {}
    findings = []
    for name, place in groups(words):
        own = words[place]
        if name == "model" and name in engine and not _FLAG.match(own[0]):
            # It could be half of a secret, so it is not shown.
            message = f"Word {place.start + 1} of the command follows no flag that takes a value."
            findings.append(Finding("error", message, "Remove it, or quote it with its neighbour."))
            continue
        if name in engine and "." not in own[0].partition("=")[0]:
            flag = f"--{name.replace('_', '-')}"
            findings.append(Finding("warning", f"{flag} is given twice, and the last counts."))
            del engine[name]
        try:
            value = _value(name, own)
            engine = options.merged(engine, {name: value})
            if name in engine:
                engine[name] = typed(name, engine[name])
        except InputError as error:
            findings.append(Finding("error", str(error), "Mend or remove that flag."))
    return engine, findings
