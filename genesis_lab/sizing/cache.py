"""How vLLM cuts its cache into blocks, and how many of them one request needs."""

import bisect
from collections import Counter
from dataclasses import dataclass

from genesis_kernels.turboquant.layout import PRESETS
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError
from genesis_lab.sizing.deployment import Deployment

BLOCK_TOKENS = 64
# A model without GDN layers keeps this many at each end out of a TurboQuant cache.
PLAIN_LAYERS = 2


def slot_bytes(cache_type: str, head_size: int, number_bytes: int = 2) -> int:
    """One token's key and value in one head."""
    if cache_type in PRESETS:
        key_bits, value_bits = PRESETS[cache_type]
        packed = _up(head_size * key_bits, 8) + _up(head_size * value_bits, 8)
        return 2 * _up(packed + (4 if key_bits == 8 else 6), 2)
    sizes = {
        "auto": 2 * head_size * number_bytes,
        **dict.fromkeys(("float16", "bfloat16"), 4 * head_size),
        **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc"), 2 * head_size),
        **dict.fromkeys(("fp8_per_token_head", "int8_per_token_head"), 2 * head_size + 8),
        "int4_per_token_head": head_size + 8,
        **dict.fromkeys(("nvfp4", "nvfp4_4over6"), head_size + head_size // 8),
        "ultraquant_4bit": head_size + head_size // 16,
    }
    if cache_type not in sizes:
        owner = "AMD cards" if cache_type.startswith("octave") else "latent attention"
        raise InputError(f"the cache type {cache_type} is for {owner}, which is not modelled.")
    return sizes[cache_type]


def _up(amount: int, unit: int) -> int:
    return -(-amount // unit)


@dataclass(frozen=True)
class Group:
    """Layers that share a block table, `count` times over."""

    count: int
    block_tokens: int
    # A sliding window holds no more tokens than this.
    most_tokens: int | None = None
    # A recurrent state takes this many blocks at any length.
    fixed_blocks: int | None = None

    def blocks(self, tokens: int) -> int:
        if self.fixed_blocks:
            return self.count * self.fixed_blocks
        if self.most_tokens:
            return self.count * (_up(min(tokens, self.most_tokens), self.block_tokens) + 1)
        return self.count * _up(tokens, self.block_tokens)


@dataclass(frozen=True)
class Layout:
    block_tokens: int
    block_bytes: int
    groups: tuple[Group, ...]

    def blocks_needed(self, tokens: int) -> int:
        return sum(group.blocks(tokens) for group in self.groups)

    def admits(self, blocks: int, limit: int) -> int:
        """The longest `max_model_len` up to `limit`. vLLM sets one block aside."""
        return bisect.bisect_left(range(1, limit + 1), blocks, key=self.blocks_needed)

    def reported_tokens(self, blocks: int, max_model_len: int) -> int:
        """What the log calls the KV cache size."""
        return int(blocks / self.blocks_needed(max_model_len) * max_model_len)


def _state_bytes(deployment: Deployment) -> int:
    key_heads, heads, key_size, value_size = deployment.model.gdn()
    reach = deployment.model.size("linear_conv_kernel_dim") - 1 + deployment.drafts
    asked = deployment.spec.engine.get("mamba_ssm_cache_dtype", "auto")
    kind = deployment.model.setting("mamba_ssm_dtype") if asked == "auto" else asked
    convolution = (2 * key_heads * key_size + heads * value_size) * reach * deployment.number_bytes
    number_bytes = 4 if kind == "float32" else deployment.number_bytes
    return convolution + heads * value_size * key_size * number_bytes


def _layers(
    deployment: Deployment, model: ModelShape, more: int, cache_type: str
) -> list[tuple[str, int, int]]:
    """Each cached layer's kind, window, and bytes a token."""
    kinds = model.layer_kinds()
    kinds = kinds[: len(kinds) - int(model.setting("num_kv_shared_layers", 0))] + ["full"] * more
    ends_plain = cache_type in PRESETS and "gdn" not in kinds
    layers = []
    for i, kind in enumerate(kinds):
        _, kv_heads, size = model.attention(sliding=kind == "sliding")
        is_plain = ends_plain and not PLAIN_LAYERS <= i < len(kinds) - PLAIN_LAYERS
        stored = "auto" if is_plain else cache_type
        token = 0 if kind == "gdn" else kv_heads * slot_bytes(stored, size, deployment.number_bytes)
        layers.append((kind, model.size("sliding_window") if kind == "sliding" else 0, token))
    return layers


def layout(deployment: Deployment, default_block: int = BLOCK_TOKENS) -> Layout:
    layers = _layers(deployment, deployment.model, deployment.mtp_layers, deployment.cache_type)
    if deployment.drafter and not deployment.drafter.has("num_kv_shared_layers"):
        cache_type = deployment.spec.speculation.get("kv_cache_dtype") or deployment.cache_type
        layers += _layers(deployment, deployment.drafter, 0, str(cache_type))
    block = deployment.option("block_size", default_block)
    widest, kinds = max(token for *_, token in layers), {kind for kind, *_ in layers}
    if not widest:
        raise InputError("it has no attention layer.")
    if kinds == {"full"}:
        return Layout(block, block * sum(token for *_, token in layers), (Group(1, block),))
    if "gdn" in kinds:
        # A page of attention must hold one recurrent state.
        block *= _up(_state_bytes(deployment), block * widest)

    # All groups have equally many layers and equal pages, by padding or by longer blocks.
    page, counts = block * widest, Counter(layers)
    fewest, most = min(counts.values()), max(counts.values())
    size = most if most < 1.5 * fewest else fewest
    steps_in_flight = 1 if deployment.spec.engine.get("async_scheduling") is False else 2
    # With prefix caching, a state is also kept at the last block's edge and at a checkpoint.
    states = 1 + deployment.drafts + 2 * deployment.prefix_caching
    groups = (
        Group(
            _up(count, size),
            page // token if token and page % (token * block) == 0 else block,
            window and window - 1 + steps_in_flight * deployment.step,
            states if kind == "gdn" else None,
        )
        for (kind, window, token), count in counts.items()
    )
    return Layout(block, size * page, tuple(groups))
