"""Captures a real model's queries and TurboQuant caches, after it has read a long real text."""

from pydoc_data.topics import topics
from typing import Any

import torch

from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.server import models

BLOCK_SIZE = 64


def capture(model: str, preset: str, tokens: int, layers: int, queries: int) -> dict[str, Any]:
    """Returns the `model`, the `centroids` and, under `layers`, evenly spaced layers' activations.

    Each layer has the queries of the last `queries` tokens, and stock's cache slots for all tokens.
    """
    import transformers
    from vllm.model_executor.layers.quantization.turboquant.centroids import get_centroids

    revision = models.PINNED.get(model)
    hf_model = transformers.AutoModel.from_pretrained(model, revision=revision, dtype=torch.float32)
    num_layers = hf_model.config.num_hidden_layers
    # vLLM leaves the first and last two layers of a dense model uncompressed.
    layer_ids = torch.linspace(2, num_layers - 3, layers).round().int().tolist()
    sdpa = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS["sdpa"]
    captured: dict[str, Any] = {"model": model, "layers": {}}

    def record_attention(
        layer: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if layer.layer_idx in layer_ids:
            layout = SlotLayout.from_preset(preset, key.shape[-1])
            centroids = get_centroids(layout.head_size, min(layout.key_bits, 4))
            captured["centroids"] = centroids
            keys, values = key[0].transpose(0, 1), value[0].transpose(0, 1)
            captured["layers"][layer.layer_idx] = (
                query[0, :, -queries:].transpose(0, 1).half().contiguous(),
                reference.quantise(keys, values, layout, centroids).unflatten(0, (-1, BLOCK_SIZE)),
            )
        return sdpa(layer, query, key, value, *args, **kwargs)

    transformers.AttentionInterface.register("record", record_attention)
    hf_model.set_attn_implementation("record")
    # Python's language reference, which every install has.
    text = "\n".join(topics[name] for name in ("execmodel", "objects", "types", "specialnames"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, revision=revision)
    token_ids = tokenizer(text, return_tensors="pt").input_ids
    if token_ids.shape[1] < tokens:
        raise ValueError(f"the text has {token_ids.shape[1]:,} tokens, not {tokens:,}")
    with torch.inference_mode():
        hf_model(token_ids[:, :tokens], use_cache=False)
    return captured
