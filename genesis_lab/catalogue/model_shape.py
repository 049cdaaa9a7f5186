"""The sizes that one tensor-parallel rank works on, from a model's `config.json`."""

from collections.abc import Mapping
from typing import Any

from genesis_lab.errors import InputError

MAX_SIZE = 2**24
MAX_LAYERS = 1024
_LAYER_KINDS = {"full_attention": "full", "sliding_attention": "sliding", "linear_attention": "gdn"}
_EXPERT_COUNT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")


class ModelShape:
    """Reads a `config.json`. Its errors call the model "it", for the caller to name."""

    def __init__(self, config: Mapping[str, Any], ranks: int = 1) -> None:
        text_config = config.get("text_config")
        self._text_config = text_config if isinstance(text_config, dict) else config
        self._whole_config = config
        self.ranks = ranks

    def has(self, key: str) -> bool:
        """Returns whether the language model's config sets the key to something true."""
        return bool(self._text_config.get(key))

    def setting(self, key: str, default: Any = None) -> Any:
        """Returns the value in the language model's config, or else in the whole config."""
        value = self._text_config.get(key, self._whole_config.get(key))
        return default if value is None else value

    def layer_kinds(self) -> list[str]:
        """Returns "full", "sliding" or "gdn" for each layer."""
        count = self.size("num_hidden_layers")
        if count > MAX_LAYERS:
            raise InputError(f"it has {count:,} layers, and the limit is {MAX_LAYERS:,}.")
        if self.has("kv_lora_rank") or self.has("mamba_d_state") or self.has("ssm_state_size"):
            raise InputError("it has latent attention or Mamba layers, which are not modelled.")
        if layer_types := self.setting("layer_types"):
            if not isinstance(layer_types, list) or any(
                str(kind) not in _LAYER_KINDS for kind in layer_types
            ):
                raise InputError(f"its layer_types are not all among {', '.join(_LAYER_KINDS)}.")
            return [_LAYER_KINDS[kind] for kind in layer_types]
        for key, other_kind in (
            ("full_attention_interval", "gdn"),
            ("sliding_window_pattern", "sliding"),
        ):
            if self.has(key):
                period = self.size(key)
                return [other_kind if (layer + 1) % period else "full" for layer in range(count)]
        is_sliding = self.has("sliding_window") and self.setting("use_sliding_window", True)
        return ["sliding" if is_sliding else "full"] * count

    def size(self, *keys: str) -> int:
        """Returns the size under the first of these keys that the config sets."""
        key = next(filter(self.has, keys), None)
        if key is None:
            raise InputError(f"its config.json has no {' or '.join(keys)}.")
        value = self._text_config[key]
        if type(value) is not int or not 0 < value <= MAX_SIZE:
            raise InputError(f"{key} in its config.json is not a size from 1 to {MAX_SIZE:,}.")
        return value

    def share(self, *keys: str) -> int:
        """Returns one rank's part of that size."""
        if (size := self.size(*keys)) % self.ranks:
            key = next(filter(self.has, keys))
            raise InputError(f"its {key} of {size} does not divide among {self.ranks} cards.")
        return size // self.ranks

    def attention(self, sliding: bool = False) -> tuple[int, int, int]:
        """Returns one rank's query heads and KV heads, and the head size.

        Gemma's sliding layers differ from its global ones.
        """
        is_global = not sliding and self.has("global_head_dim")
        kv_keys = ["num_key_value_heads", "num_attention_heads"]
        if is_global:
            kv_keys.insert(0, "num_global_key_value_heads")
        heads = self.share("num_attention_heads")
        # With more ranks than KV heads, each rank keeps a copy of one.
        kv_heads = 1 if self.ranks % self.size(*kv_keys) == 0 else self.share(*kv_keys)
        if heads % kv_heads:
            raise InputError(f"its {heads} query heads do not divide among {kv_heads} KV heads.")
        if is_global:
            return heads, kv_heads, self.size("global_head_dim")
        if self.has("head_dim"):
            return heads, kv_heads, self.size("head_dim")
        return heads, kv_heads, self.size("hidden_size") // self.size("num_attention_heads")

    def gdn(self) -> tuple[int, int, int, int]:
        """Returns one rank's GDN key heads and value heads, and the size of each."""
        return (
            self.share("linear_num_key_heads"),
            self.share("linear_num_value_heads"),
            self.size("linear_key_head_dim"),
            self.size("linear_value_head_dim"),
        )

    @property
    def ties_embeddings(self) -> bool:
        """Whether the embedding table is also the LM head. Gemma's configs leave that unsaid."""
        is_gemma = str(self.setting("model_type", "")).startswith("gemma")
        return bool(self.setting("tie_word_embeddings", is_gemma))

    @property
    def has_experts(self) -> bool:
        return any(map(self.has, _EXPERT_COUNT_KEYS))

    def experts(self) -> tuple[int, int, int]:
        """Returns the number of experts, the number per token, and one rank's width of each."""
        if not self.has_experts:
            raise InputError("it is not a mixture of experts.")
        top_k = self.size("num_experts_per_tok", "top_k_experts")
        width = self.share("moe_intermediate_size", "intermediate_size")
        return self.size(*_EXPERT_COUNT_KEYS), top_k, width

    def linears(self) -> list[tuple[int, int]]:
        """Returns the output and input size of each large linear layer, fused as in vLLM."""
        hidden_size = self.size("hidden_size")
        # Each pair is the width going up from the hidden size, and that coming back down.
        widths = []
        for heads, kv_heads, head_size in (self.attention(), self.attention(sliding=True)):
            query_heads = 2 * heads if self.has("attn_output_gate") else heads
            widths.append(((query_heads + 2 * kv_heads) * head_size, heads * head_size))
        if self.has("linear_num_value_heads"):
            key_heads, value_heads, key_size, value_size = self.gdn()
            key_width = key_heads * key_size
            value_width = value_heads * value_size
            widths.append((2 * key_width + 2 * value_width, value_width))
        for key in filter(self.has, ("intermediate_size", "shared_expert_intermediate_size")):
            widths.append((2 * self.share(key), self.share(key)))
        shapes = []
        for up_width, down_width in widths:
            shapes += [(up_width, hidden_size), (hidden_size, down_width)]
        return list(dict.fromkeys(shapes))
