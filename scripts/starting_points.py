"""The shipped experiments for common models and cards: what `recommend` says of their shapes."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from genesis_lab.recommend import advice, experiment
from genesis_lab.recommend.request import Request
from genesis_lab.server import synthetic
from genesis_lab.sizing.cards import parse_cards
from genesis_lab.workloads.purposes import find_purpose
from scripts import recorded

CARDS = ("1x24", "2x24", "2x20")
_GEMMA_31B = {
    "model_type": "gemma4_text",
    "num_hidden_layers": 60,
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 10,
    "sliding_window": 1024,
    "hidden_size": 5376,
    "intermediate_size": 21504,
    "hidden_activation": "gelu_pytorch_tanh",
    "num_attention_heads": 32,
    "num_key_value_heads": 16,
    "head_dim": 256,
    "num_global_key_value_heads": 4,
    "global_head_dim": 512,
    "max_position_embeddings": 262144,
    "vocab_size": 262144,
    "tie_word_embeddings": True,
}
_GEMMA_26B = _GEMMA_31B | {
    "num_hidden_layers": 30,
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 5,
    "hidden_size": 2816,
    "intermediate_size": 2112,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_global_key_value_heads": 2,
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
}
# By name: a 4-bit checkpoint in wide use, and the sizes of its language model.
MODELS = {
    "qwen3.6-27b": ("Lorbus/Qwen3.6-27B-int4-AutoRound", synthetic.MODELS[synthetic.SHAPE_27B]),
    "qwen3.6-35b": (
        "Intel/Qwen3.6-35B-A3B-int4-mixed-AutoRound",
        synthetic.MODELS[synthetic.SHAPE_35B],
    ),
    "gemma-4-31b": ("Intel/gemma-4-31B-it-int4-AutoRound", _GEMMA_31B),
    "gemma-4-26b": ("cyankiwi/gemma-4-26B-A4B-it-AWQ-4bit", _GEMMA_26B),
}
_SIZING_NOTE = (
    "This checkpoint was neither loaded nor read: `genesis-lab recommend` sizes it from its own "
    "config. `make figures` writes this file."
)


class StartingPoint(NamedTuple):
    name: str
    advice: dict[str, Any]


@functools.cache
def points() -> list[StartingPoint]:
    """Returns the advice for each model on each set of GPUs."""
    purpose = find_purpose("long-context")
    starting_points = []
    for model_name, (checkpoint, shape) in MODELS.items():
        # Each checkpoint has a vision tower, which the settings must leave out.
        config: dict[str, Any] = shape | {"vision_config": {}}
        bits = None if "quantization_config" in shape else 4
        for cards in CARDS:
            request = Request(checkpoint, config, parse_cards(cards), purpose, bits)
            name = f"{model_name}-{cards}"
            starting_points.append(StartingPoint(name, advice.recommend(request)))
    return starting_points


def files() -> dict[Path, str]:
    """Returns the experiment file of each starting point that fits."""
    folder = recorded.ROOT / "experiments"
    return {
        folder / f"{point.name}.yaml": experiment.to_yaml(point.advice, _SIZING_NOTE)
        for point in points()
        if point.advice["fits"]
    }
