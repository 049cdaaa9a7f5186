"""Which layers suffer most from INT8, and what equalising and rotating each save.

    python benchmarks/int8_layers.py data/int8-layers.json

It runs GL7's torch reference on two sizes of SmolLM2 with INT4 weights, and needs no GPU. The
measure is the KL divergence from the same weights in float32, which is far less noisy than
perplexity. Each row also has the distance and the limit that the output check would give.
"""

import functools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import int4_checkpoint
import torch
from questions import MODELS
from record import write_record
from transformers import AutoModelForCausalLM, AutoTokenizer

from genesis_kernels.int8 import ops, reference
from genesis_lab.patches.layers.int8 import _calibration
from genesis_lab.stats.distance import FAST_PRESET_NATS, distance
from genesis_lab.workloads import perplexity
from genesis_lab.workloads.scoring import MAX_REGRET_NATS

PASSAGES, PASSAGE_TOKENS = 3, 256
# By vLLM's name for a fused layer, its parts in the checkpoint.
KINDS = {
    "qkv_proj": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "o_proj": ("self_attn.o_proj",),
    "gate_up_proj": ("mlp.gate_proj", "mlp.up_proj"),
    "down_proj": ("mlp.down_proj",),
}
# Whether it equalises, and the size of its rotation.
PREPARATIONS = {
    "neither": (False, 1),
    "equalised": (True, 1),
    "rotated": (False, ops.BLOCK),
    "both": (True, ops.BLOCK),
}


class RoundedModel:
    def __init__(self, name: str) -> None:
        revision = MODELS[name]
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
        self.model = AutoModelForCausalLM.from_pretrained(name, revision=revision).float()
        self.depths = range(len(self.model.model.layers))
        self.channel_sizes: dict[torch.nn.Module, torch.Tensor] = {}
        hooks = []
        for layer in self.layers(self.depths, KINDS):
            layer.weight.copy_(int4_checkpoint.round_weight(layer.weight, "awq", 64).plain())
            hooks.append(layer.register_forward_pre_hook(self._note_channels))
        self.model(torch.tensor([_calibration.encode(tokenizer)[: _calibration.NUM_TOKENS]]))
        for hook in hooks:
            hook.remove()
        tokens = torch.tensor(tokenizer.encode(perplexity.read(None)))
        self.text = torch.stack([part[:PASSAGE_TOKENS] for part in tokens.chunk(PASSAGES)])
        self.exact = self.model(self.text).logits.log_softmax(-1)

    def _note_channels(self, layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        self.channel_sizes[layer] = inputs[0][0].norm(dim=0)

    def layers(self, depths: Iterable[int], kinds: Iterable[str]) -> list[torch.nn.Module]:
        blocks = (self.model.model.layers[depth] for depth in depths)
        names = [name for kind in kinds for name in KINDS[kind]]
        return [block.get_submodule(name) for block in blocks for name in names]

    def cost(self, layers: list[torch.nn.Module], preparation: str = "both") -> dict[str, float]:
        """Returns the divergence, the distance and its limit, with these layers in INT8."""
        equalises, block_size = PREPARATIONS[preparation]
        for layer in layers:
            sizes = self.channel_sizes[layer]
            factors = ops.equalising_factors(sizes if equalises else torch.ones_like(sizes))
            layer.forward = functools.partial(
                reference.linear, weight=layer.weight, factors=factors, block_size=block_size
            )
        rounded = self.model(self.text).logits.log_softmax(-1)
        for layer in layers:
            del layer.forward
        divergence = (self.exact.exp() * (self.exact - rounded)).sum(-1).mean()
        chosen = self.exact.gather(-1, rounded.argmax(-1, keepdim=True)).squeeze(-1)
        regrets = (self.exact.amax(-1) - chosen).clamp(max=MAX_REGRET_NATS).flatten().tolist()
        # The reference is stock itself, whose own regret is zero.
        paired = ((position, regret, 0.0) for position, regret in enumerate(regrets))
        check = distance(paired, len(regrets), FAST_PRESET_NATS)
        figures = {"nats": float(divergence), "distance": check.arm, "limit": check.limit}
        return {name: round(value, 7) for name, value in figures.items()}


def costs(model: RoundedModel) -> Iterator[dict[str, Any]]:
    everything = model.layers(model.depths, KINDS)
    for preparation in PREPARATIONS:
        yield {"layers": "all", "preparation": preparation, **model.cost(everything, preparation)}
    parts = {kind: model.layers(model.depths, [kind]) for kind in KINDS}
    parts |= {f"layers.{depth}": model.layers([depth], KINDS) for depth in model.depths}
    for name, layers in parts.items():
        yield {"layers": name, "preparation": "both", **model.cost(layers)}


if __name__ == "__main__":
    with torch.no_grad():
        results = [{"model": name, **row} for name in MODELS for row in costs(RoundedModel(name))]
    write_record(Path(sys.argv[1]), results, tokens=PASSAGES * PASSAGE_TOKENS)
