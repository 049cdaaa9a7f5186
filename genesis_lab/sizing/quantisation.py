"""How many bits a checkpoint spends on each weight of a layer, scales included."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import Any

from genesis_lab.errors import InputError

PLAIN_BITS = 16
Bits = Callable[[str], float]
_PREFIXES = re.compile(r"^(model\.|language_model\.)+")
_EXCLUSIONS = ("ignore", "modules_to_not_convert", "ignored_layers", "llm_int8_skip_modules")
# Checkpoints leave these alone without always saying so.
_NEVER = re.compile(r"embed_tokens|^visual|in_proj_ba|mtp\.fc|router")
_FIXED_BITS = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4.25, "bitsandbytes": 4.5}


def _matcher(patterns: Iterable[Any]) -> Callable[[str], bool]:
    """Names, their parents, globs and `re:` expressions. A layer's name has no `model.`."""
    names, expressions = set(), []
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
        runs = (".".join(parts[i:j]) for j in range(len(parts) + 1) for i in range(j))
        spellings = name, f"model.{name}", f"model.language_model.{name}"
        return not names.isdisjoint(runs) or any(e.match(s) for e in compiled for s in spellings)

    return matches


def grouped(bits: float, group_size: Any = 128, scale_bits: float = 16) -> float:
    return bits + scale_bits / group_size if group_size and group_size > 0 else bits


def _rules(scheme: dict[str, Any]) -> list[tuple[Callable[[str], bool], float]]:
    """The first rule that matches a layer gives its bits."""

    def body(name: str) -> bool:
        return name != "lm_head" or bool(scheme.get("lm_head"))

    plain = [name for key in _EXCLUSIONS for name in scheme.get(key) or ()]
    plain += [f"re:{rule[2:]}" for rule in scheme.get("dynamic") or () if rule.startswith("-:")]
    rules: list[tuple[Callable[[str], bool], float]] = [(_matcher(plain), PLAIN_BITS)]
    for group in (scheme.get("config_groups") or {}).values():
        weights, targets = group["weights"], group.get("targets") or ["Linear"]
        scale_bits = 8 if weights.get("type") == "float" else 16
        bits = grouped(weights["num_bits"], weights.get("group_size"), scale_bits)
        rules.append((body if "Linear" in targets else _matcher(targets), bits))
    if scheme.get("config_groups"):
        return rules
    if bits := scheme.get("bits") or scheme.get("w_bit") or 0:
        by_bits: dict[float, list[str]] = {}
        for name, own in (scheme.get("extra_config") or {}).items():
            by_bits.setdefault(own.get("bits", bits), []).append(name)
        size = scheme.get("group_size", 128)
        rules += [(_matcher(names), min(grouped(b, size), 16)) for b, names in by_bits.items()]
        # A zero point beside each scale.
        return [*rules, (body, grouped(bits, size, 16 + bits))]
    if (method := scheme.get("quant_method")) not in _FIXED_BITS:
        raise InputError(f"its quantisation {method!r:.40} is not known here. Give --weight-bits.")
    return [*rules, (body, _FIXED_BITS[method])]


def bits_of(scheme: Any, assumed: float | None = None) -> Bits:
    """From a config's `quantization_config`, unless the layers' bits are assumed."""
    if assumed:
        scheme = {"bits": assumed, "group_size": 128 if assumed < 8 else 0, "ignore": ["mtp"]}
    try:
        rules = _rules(scheme) if scheme else []
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"its quantization_config cannot be read ({error!r:.80}).") from None

    def bits(name: str) -> float:
        fitting = (bits for matches, bits in rules if matches(name))
        return PLAIN_BITS if _NEVER.search(name) else next(fitting, PLAIN_BITS)

    return bits
