"""The sizes that one tensor-parallel rank works on, from a model's `config.json`."""

from collections.abc import Mapping
from typing import Any

from genesis_lab.errors import InputError

MAX_SIZE, MAX_LAYERS = 2**24, 1024
_KINDS = {"full_attention": "full", "sliding_attention": "sliding", "linear_attention": "gdn"}
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


class ModelShape:
    def __init__(self, config: Mapping[str, Any], ranks: int = 1) -> None:
        text, self._whole = config.get("text_config"), config
        self._config, self.ranks = text if isinstance(text, dict) else config, ranks

    def has(self, key: str) -> bool:
        return bool(self._config.get(key))

    def setting(self, key: str, default: Any = None) -> Any:
        """Of the language model, or else of the whole config."""
        value = self._config.get(key, self._whole.get(key))
        return default if value is None else value

    def layer_kinds(self) -> list[str]:
        """For each layer: "full", "sliding" or "gdn"."""
        count = self.size("num_hidden_layers")
        if count > MAX_LAYERS:
            raise InputError(f"it has {count:,} layers, and the limit is {MAX_LAYERS:,}.")
        if self.has("kv_lora_rank") or self.has("mamba_d_state") or self.has("ssm_state_size"):
            raise InputError("it has latent attention or Mamba layers, which are not modelled.")
        if named := self.setting("layer_types"):
            if not isinstance(named, list) or any(str(kind) not in _KINDS for kind in named):
                raise InputError(f"its layer_types are not all among {', '.join(_KINDS)}.")
            return [_KINDS[kind] for kind in named]
        for key, other in (
            ("full_attention_interval", "gdn"),
            ("sliding_window_pattern", "sliding"),
        ):
            if self.has(key):
                return [other if (i + 1) % self.size(key) else "full" for i in range(count)]
        slides = self.has("sliding_window") and self.setting("use_sliding_window", True)
        return ["sliding" if slides else "full"] * count

    def size(self, *keys: str) -> int:
        """The first of these keys that the config sets."""
        key = next(filter(self.has, keys), None)
        if key is None:
            raise InputError(f"its config.json has no {' or '.join(keys)}.")
        value = self._config[key]
        if type(value) is not int or not 0 < value <= MAX_SIZE:
            raise InputError(f"{key} in its config.json is not a size from 1 to {MAX_SIZE:,}.")
        return value

    def share(self, *keys: str) -> int:
        """One rank's part of that size."""
        if (size := self.size(*keys)) % self.ranks:
            key = next(filter(self.has, keys))
            raise InputError(f"its {key} of {size} does not divide among {self.ranks} cards.")
        return size // self.ranks

    def attention(self, sliding: bool = False) -> tuple[int, int, int]:
        """Query heads, KV heads and head size. Gemma's sliding layers differ from its others."""
        own = not sliding and self.has("global_head_dim")
        kv_keys = ("num_global_key_value_heads",) * own + ("num_key_value_heads",)
        kv_keys += ("num_attention_heads",)
        heads = self.share("num_attention_heads")
        # With more ranks than KV heads, each rank keeps a copy of one.
        kv_heads = 1 if self.ranks % self.size(*kv_keys) == 0 else self.share(*kv_keys)
        if heads % kv_heads:
            raise InputError(f"its {heads} query heads do not divide among {kv_heads} KV heads.")
        if own or self.has("head_dim"):
            return heads, kv_heads, self.size("global_head_dim" if own else "head_dim")
        return heads, kv_heads, self.size("hidden_size") // self.size("num_attention_heads")

    def gdn(self) -> tuple[int, int, int, int]:
        """Key heads, value heads, and the size of each."""
        heads = self.share("linear_num_key_heads"), self.share("linear_num_value_heads")
        return *heads, self.size("linear_key_head_dim"), self.size("linear_value_head_dim")

    @property
    def ties_embeddings(self) -> bool:
        """Whether the embedding table is also the LM head. Gemma's configs leave that unsaid."""
        is_gemma = str(self.setting("model_type", "")).startswith("gemma")
        return bool(self.setting("tie_word_embeddings", is_gemma))

    @property
    def has_experts(self) -> bool:
        return any(map(self.has, _EXPERT_COUNTS))

    def experts(self) -> tuple[int, int, int]:
        """How many there are, how many a token uses, and the width of each."""
        if not self.has_experts:
            raise InputError("it is not a mixture of experts.")
        used = self.size("num_experts_per_tok", "top_k_experts")
        width = self.share("moe_intermediate_size", "intermediate_size")
        return self.size(*_EXPERT_COUNTS), used, width

    def linears(self) -> list[tuple[int, int]]:
        """Outputs and inputs of the large linear layers, fused as vLLM fuses them."""
        hidden = self.size("hidden_size")
        # Each pair is the width going up from the hidden size, and that coming back down.
        pairs = []
        for heads, kv_heads, size in (self.attention(), self.attention(sliding=True)):
            queries = heads * (2 if self.has("attn_output_gate") else 1)
            pairs.append(((queries + 2 * kv_heads) * size, heads * size))
        if self.has("linear_num_value_heads"):
            key_heads, value_heads, key_size, value_size = self.gdn()
            keys, values = key_heads * key_size, value_heads * value_size
            pairs.append((2 * keys + 2 * values, values))
        for key in filter(self.has, ("intermediate_size", "shared_expert_intermediate_size")):
            pairs.append((2 * self.share(key), self.share(key)))
        return list(dict.fromkeys(s for up, down in pairs for s in ((up, hidden), (hidden, down))))
