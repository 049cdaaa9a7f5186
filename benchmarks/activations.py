"""A real model's queries and TurboQuant caches, after it has read a long real text."""

from pydoc_data.topics import topics
from typing import Any

import torch

from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.server import models

PAGE = 64


def capture(model: str, preset: str, tokens: int, layers: int, queries: int) -> dict[str, Any]:
    """Of evenly spaced layers: stock's slots for all tokens, and the last tokens' queries."""
    import transformers
    from vllm.model_executor.layers.quantization.turboquant.centroids import get_centroids

    revision = models.PINNED.get(model)
    network = transformers.AutoModel.from_pretrained(model, revision=revision, dtype=torch.float32)
    count = network.config.num_hidden_layers
    # vLLM leaves the first and last two layers of a dense model uncompressed.
    wanted = torch.linspace(2, count - 3, layers).round().int().tolist()
    attend = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS["sdpa"]
    found: dict[str, Any] = {"model": model, "layers": {}}

    def record(layer: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if layer.layer_idx in wanted:
            layout = SlotLayout.of(preset, key.shape[-1])
            centroids = found["centroids"] = get_centroids(
                layout.head_size, min(layout.key_bits, 4)
            )
            keys, values = key[0].transpose(0, 1), value[0].transpose(0, 1)
            found["layers"][layer.layer_idx] = (
                query[0, :, -queries:].transpose(0, 1).half().contiguous(),
                reference.quantise(keys, values, layout, centroids).unflatten(0, (-1, PAGE)),
            )
        return attend(layer, query, key, value, *args, **kwargs)

    transformers.AttentionInterface.register("record", record)
    network.set_attn_implementation("record")
    # Python's language reference, which every install has.
    text = "\n".join(topics[name] for name in ("execmodel", "objects", "types", "specialnames"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, revision=revision)
    ids = tokenizer(text, return_tensors="pt").input_ids
    if ids.shape[1] < tokens:
        raise ValueError(f"the text has {ids.shape[1]:,} tokens, not {tokens:,}")
    with torch.inference_mode():
        network(ids[:, :tokens], use_cache=False)
    return found
