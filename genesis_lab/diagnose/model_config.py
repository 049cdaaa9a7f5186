"""What a model's `config.json` says about serving it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, sorted_findings

CARD_COUNTS = (1, 2, 4, 8)


def is_config(content: Any) -> bool:
    keys = {"model_type", "architectures", "num_hidden_layers", "text_config"}
    return isinstance(content, dict) and bool(keys & content.keys())


def _splits_among(config: dict[str, Any], cards: int) -> bool:
    try:
        return bool(ModelShape(config, cards).linears())
    except InputError:
        return False


def _sizes(config: dict[str, Any]) -> dict[str, Any]:
    shape = ModelShape(config)
    layers = Counter(shape.layer_kinds())
    heads, kv_heads, head_size = shape.attention()
    return {
        "layers": dict(layers),
        "hidden_size": shape.size("hidden_size"),
        "heads": heads,
        "kv_heads": kv_heads,
        "head_size": head_size,
        "experts": shape.experts()[0] if shape.has_experts else 0,
        "max_context": shape.size("max_position_embeddings"),
        "tensor_parallel_sizes": [n for n in CARD_COUNTS if _splits_among(config, n)],
    }


def _findings(found: dict[str, Any]) -> Iterator[Finding]:
    if not found["quantization"]:
        message = "It names no quantisation."
        yield Finding("note", message, "To size a quantised copy, give `fit` --weight-bits.")
    if found["has_vision"]:
        yield Finding("note", "It has a vision tower.", "--language-model-only leaves it out.")
    if found["has_mtp"]:
        flag = """--speculative-config '{"method": "mtp", "num_speculative_tokens": 3}'"""
        yield Finding("note", "It has an MTP layer to draft with.", flag)


def inspect(config: dict[str, Any]) -> dict[str, Any]:
    shape, names = ModelShape(config), config.get("architectures")
    scheme = shape.setting("quantization_config")
    scheme = scheme if isinstance(scheme, dict) else {}
    method = " ".join(str(scheme[key]) for key in ("quant_method", "quant_algo") if key in scheme)
    found = {
        "kind": "model_config",
        "architecture": str(names[0]) if isinstance(names, list) and names else None,
        "model_type": config.get("model_type"),
        "quantization": method or None,
        "has_vision": isinstance(config.get("vision_config"), dict),
        "has_mtp": shape.has("mtp_num_hidden_layers"),
    }
    findings = list(_findings(found))
    try:
        found |= _sizes(config)
    except InputError as error:
        findings.append(Finding("warning", f"Its memory cannot be predicted: {error}"))
    return found | {"findings": sorted_findings(findings)}
