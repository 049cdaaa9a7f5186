"""Works out how many bits a checkpoint spends per weight of each layer, scales included."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import Any

from genesis_lab.errors import InputError

UNQUANTISED_BITS = 16
BitsByLayer = Callable[[str], float]
LayerMatcher = Callable[[str], bool]
_PREFIXES = re.compile(r"^(model\.|language_model\.)+")
_EXCLUSION_KEYS = ("ignore", "modules_to_not_convert", "ignored_layers", "llm_int8_skip_modules")
# Checkpoints leave these alone without always saying so.
_NEVER_QUANTISED = re.compile(r"embed_tokens|^visual|in_proj_ba|mtp\.fc|router")
_FIXED_BITS = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4.25, "bitsandbytes": 4.5}


def _name_matcher(patterns: Iterable[object]) -> LayerMatcher:
    """Returns a test of a layer's name against names, their parents, globs and `re:` patterns.

    The layer's name is given without `model.`.
    """
    names = set()
    expressions = []
    for pattern in map(str, patterns):
        if pattern.startswith("re:"):
            expressions.append(pattern[3:])
        elif "*" in pattern:
            expressions.append(fnmatch.translate(_PREFIXES.sub("", pattern)))
        else:
            names.add(_PREFIXES.sub("", pattern))
    try:
        compiled = [re.compile(expression) for expression in expressions]
    except re.error as error:
        raise InputError(f"its quantization_config has a bad pattern: {error}.") from None

    def matches(name: str) -> bool:
        parts = name.split(".")
        subpaths = (".".join(parts[i:j]) for j in range(len(parts) + 1) for i in range(j))
        spellings = name, f"model.{name}", f"model.language_model.{name}"
        if not names.isdisjoint(subpaths):
            return True
        return any(regex.match(spelling) for regex in compiled for spelling in spellings)

    return matches


def bits_with_scales(bits: float, group_size: int | None = 128, scale_bits: float = 16) -> float:
    """Returns the bits per weight, with each group's scale spread over its weights."""
    return bits + scale_bits / group_size if group_size and group_size > 0 else bits


def _rules(scheme: dict[str, Any]) -> list[tuple[LayerMatcher, float]]:
    """Returns (matcher, bits) pairs. The first one that matches a layer gives its bits."""

    def is_default_target(name: str) -> bool:
        return name != "lm_head" or bool(scheme.get("lm_head"))

    excluded = [name for key in _EXCLUSION_KEYS for name in scheme.get(key) or ()]
    excluded += [f"re:{rule[2:]}" for rule in scheme.get("dynamic") or () if rule.startswith("-:")]
    rules: list[tuple[LayerMatcher, float]] = [(_name_matcher(excluded), UNQUANTISED_BITS)]
    for group in (scheme.get("config_groups") or {}).values():
        weights = group["weights"]
        targets = group.get("targets") or ["Linear"]
        scale_bits = 8 if weights.get("type") == "float" else 16
        bits = bits_with_scales(weights["num_bits"], weights.get("group_size"), scale_bits)
        rules.append((is_default_target if "Linear" in targets else _name_matcher(targets), bits))
    if scheme.get("config_groups"):
        return rules
    if bits := scheme.get("bits") or scheme.get("w_bit") or 0:
        names_by_bits: dict[float, list[str]] = {}
        for name, layer_config in (scheme.get("extra_config") or {}).items():
            names_by_bits.setdefault(layer_config.get("bits", bits), []).append(name)
        group_size = scheme.get("group_size", 128)
        for layer_bits, names in names_by_bits.items():
            rules.append((_name_matcher(names), min(bits_with_scales(layer_bits, group_size), 16)))
        # A zero point beside each scale.
        return [*rules, (is_default_target, bits_with_scales(bits, group_size, 16 + bits))]
    method = scheme.get("quant_method")
    if method not in _FIXED_BITS:
        raise InputError(f"its quantisation {method!r:.40} is not known here. Give --weight-bits.")
    return [*rules, (is_default_target, _FIXED_BITS[method])]


def bits_by_layer(scheme: dict[str, Any] | None, assumed_bits: float | None = None) -> BitsByLayer:
    """Returns a function from a layer's name to its bits per weight.

    `scheme` is a config's `quantization_config`. With `assumed_bits`, it is ignored.
    """
    if assumed_bits:
        scheme = {
            "bits": assumed_bits,
            "group_size": 128 if assumed_bits < 8 else 0,
            "ignore": ["mtp"],
        }
    try:
        rules = _rules(scheme) if scheme else []
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"its quantization_config cannot be read ({error!r:.80}).") from None

    def layer_bits(name: str) -> float:
        if _NEVER_QUANTISED.search(name):
            return UNQUANTISED_BITS
        return next((bits for matches, bits in rules if matches(name)), UNQUANTISED_BITS)

    return layer_bits
