"""Reads the levels that a user pins or adds, by the name of their choice."""

import re
from typing import Any

from genesis_lab.errors import InputError, unknown
from genesis_lab.runs.servers import sweep
from genesis_lab.runs.servers.arms import canonical_patch_ids
from genesis_lab.schema import lower_case

PATCHES, DRAFTER, MEMORY = "patches", "drafter", "memory"
# As a level: what the user's config has, and an option or a variable that is left out.
OWN, UNSET, NONE = "yours", "unset", "none"
TRIMMED, SIZED = "trimmed", "sized"
MAX_CHOICES = 16
MAX_LEVELS = 16
MAX_DRAFTS = 64
_DRAFTER = re.compile(r"(?P<method>\w+):(?P<drafts>\d{1,3})(?::(?P<model>.+))?")
# The needs and the choices above decide these.
_DECIDED_OTHERWISE = {
    "max_model_len": "state the `context` that you need",
    "max_num_seqs": "state your `requests_at_once`",
    "language_model_only": "state whether you need `images`",
    "speculative_config": "use the choice `drafter`, as in drafter=mtp:3",
    "gpu_memory_utilization": "set it in your config, and pin memory=yours",
    "kv_cache_memory_bytes": "set it in your config, and pin memory=yours",
}


def speculative_config(drafter: str) -> dict[str, Any]:
    """Returns the keys that a level such as `mtp:3` or `dflash:7:MODEL` sets."""
    match = _DRAFTER.fullmatch(drafter)
    if not (match and 0 < int(match["drafts"]) <= MAX_DRAFTS):
        raise InputError(
            f"a drafter is none, or METHOD:DRAFTS with up to {MAX_DRAFTS} drafts and perhaps a "
            "model, as in mtp:3 or dflash:7:MODEL."
        )
    config = {"method": match["method"].lower(), "num_speculative_tokens": int(match["drafts"])}
    return config | ({"model": match["model"]} if match["model"] else {})


def _checked_level(choice: str, level: Any) -> Any:
    word = lower_case(level)
    if word == OWN:
        return OWN
    if choice in (PATCHES, DRAFTER) and word in (None, NONE, "stock"):
        return NONE
    if choice == PATCHES:
        return canonical_patch_ids([str(level).strip().replace(",", "+")])[0]
    if choice == DRAFTER:
        keys = speculative_config(str(level).strip())
        sweep.checked_level("speculative_config", keys)
        return ":".join(map(str, keys.values()))
    if choice == MEMORY:
        if word not in (TRIMMED, SIZED):
            raise unknown("memory setting", str(level), (OWN, TRIMMED, SIZED))
        return word
    return UNSET if word in (None, UNSET) else sweep.checked_level(choice, level)


def _choice_name(key: str) -> str:
    name = sweep.factor_name(key.strip())
    if name.startswith(sweep.REQUEST_PREFIX):
        raise InputError(f"{name} is a field of a request, which no launch file can hold.")
    if remedy := _DECIDED_OTHERWISE.get(name.partition(".")[0]):
        raise InputError(f"{name} is no choice of its own: {remedy}.")
    return name


def _as_pairs(given: Any) -> list[tuple[str, Any]]:
    """Takes a mapping, or one or more texts such as NAME=VALUE."""
    if isinstance(given, dict):
        return list(sweep.flattened(given))
    texts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) and "=" in text for text in texts):
        raise InputError("write each as NAME=VALUE, as in kv_cache_dtype=fp8.")
    return [(name, value) for name, _, value in (text.partition("=") for text in texts)]


def checked(given: Any) -> dict[str, list[Any]]:
    """Returns each choice's levels in one spelling, so that any other resumes the run."""
    wished: dict[str, list[Any]] = {}
    for key, levels in _as_pairs(given):
        choice = _choice_name(key)
        for level in levels if isinstance(levels, list) else [levels]:
            level = _checked_level(choice, level)
            if level not in wished.setdefault(choice, []):
                wished[choice].append(level)
            if len(wished) > MAX_CHOICES or len(wished[choice]) > MAX_LEVELS:
                raise InputError(f"the limit is {MAX_CHOICES} choices of {MAX_LEVELS} levels each.")
    return wished
