"""Models how vLLM cuts its KV cache into blocks, and how many of them one request needs."""

import bisect
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from genesis_kernels.turboquant.layout import PRESETS
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError
from genesis_lab.sizing.deployment import Deployment

BLOCK_TOKENS = 64
# A model without GDN layers keeps this many layers at each end out of a TurboQuant cache.
UNCOMPRESSED_END_LAYERS = 2


def slot_bytes(cache_type: str, head_size: int, dtype_bytes: int = 2) -> int:
    """Returns the bytes of one token's key and value in one head."""
    if cache_type in PRESETS:
        key_bits, value_bits = PRESETS[cache_type]
        packed_bytes = _cdiv(head_size * key_bits, 8) + _cdiv(head_size * value_bits, 8)
        metadata_bytes = 4 if key_bits == 8 else 6
        return 2 * _cdiv(packed_bytes + metadata_bytes, 2)
    sizes = {
        "auto": 2 * head_size * dtype_bytes,
        **dict.fromkeys(("float16", "bfloat16"), 4 * head_size),
        **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc"), 2 * head_size),
        **dict.fromkeys(("fp8_per_token_head", "int8_per_token_head"), 2 * head_size + 8),
        "int4_per_token_head": head_size + 8,
        **dict.fromkeys(("nvfp4", "nvfp4_4over6"), head_size + head_size // 8),
        "ultraquant_4bit": head_size + head_size // 16,
    }
    if cache_type not in sizes:
        purpose = "AMD cards" if cache_type.startswith("octave") else "latent attention"
        raise InputError(f"the cache type {cache_type} is for {purpose}, which is not modelled.")
    return sizes[cache_type]


def _cdiv(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


@dataclass(frozen=True)
class KVCacheGroup:
    """Describes `count` equal groups, each of layers that share a block table."""

    count: int
    block_tokens: int
    # A sliding window holds no more tokens than this.
    max_tokens: int | None = None
    # A recurrent state takes this many blocks at any length.
    fixed_blocks: int | None = None

    def blocks(self, tokens: int) -> int:
        """Returns the blocks that a request of this length takes in these groups."""
        if self.fixed_blocks:
            return self.count * self.fixed_blocks
        if self.max_tokens:
            return self.count * (_cdiv(min(tokens, self.max_tokens), self.block_tokens) + 1)
        return self.count * _cdiv(tokens, self.block_tokens)


@dataclass(frozen=True)
class KVCacheLayout:
    """The size of the KV cache's blocks, and the groups of layers that draw on them."""

    block_tokens: int
    block_bytes: int
    groups: tuple[KVCacheGroup, ...]

    def blocks_needed(self, tokens: int) -> int:
        """Returns the blocks that one request of this length needs."""
        return sum(group.blocks(tokens) for group in self.groups)

    def admits(self, blocks: int, limit: int) -> int:
        """Returns the longest `max_model_len`, up to `limit`, that this many blocks admit.

        vLLM sets one block aside.
        """
        return bisect.bisect_left(range(1, limit + 1), blocks, key=self.blocks_needed)

    def reported_tokens(self, blocks: int, max_model_len: int) -> int:
        """Returns the number that vLLM's log calls the KV cache size."""
        return int(blocks / self.blocks_needed(max_model_len) * max_model_len)


class _CachedLayer(NamedTuple):
    kind: str
    # None unless it is a sliding-window layer.
    sliding_window: int | None
    # Zero for a GDN layer, whose state does not grow.
    bytes_per_token: int


def _gdn_state_bytes(deployment: Deployment) -> int:
    """Returns the size of one GDN layer's convolution state and recurrent state."""
    num_k_heads, num_v_heads, head_k_dim, head_v_dim = deployment.model.gdn()
    conv_dim = 2 * num_k_heads * head_k_dim + num_v_heads * head_v_dim
    conv_length = deployment.model.size("linear_conv_kernel_dim") - 1 + deployment.drafts
    conv_bytes = conv_dim * conv_length * deployment.dtype_bytes

    ssm_dtype = deployment.spec.engine.get("mamba_ssm_cache_dtype", "auto")
    if ssm_dtype == "auto":
        ssm_dtype = deployment.model.setting("mamba_ssm_dtype")
    ssm_dtype_bytes = 4 if ssm_dtype == "float32" else deployment.dtype_bytes
    return conv_bytes + num_v_heads * head_v_dim * head_k_dim * ssm_dtype_bytes


def _cached_layers(
    deployment: Deployment, model: ModelShape, mtp_layers: int, cache_type: str
) -> list[_CachedLayer]:
    """Returns the layers that have a cache of their own, the MTP layers last."""
    kinds = model.layer_kinds()
    num_unshared = len(kinds) - int(model.setting("num_kv_shared_layers", 0))
    kinds = kinds[:num_unshared] + ["full"] * mtp_layers
    skips_end_layers = cache_type in PRESETS and "gdn" not in kinds
    layers = []
    for i, kind in enumerate(kinds):
        _, num_kv_heads, head_size = model.attention(sliding=kind == "sliding")
        is_end_layer = not UNCOMPRESSED_END_LAYERS <= i < len(kinds) - UNCOMPRESSED_END_LAYERS
        layer_cache_type = "auto" if skips_end_layers and is_end_layer else cache_type
        bytes_per_token = 0
        if kind != "gdn":
            head_bytes = slot_bytes(layer_cache_type, head_size, deployment.dtype_bytes)
            bytes_per_token = num_kv_heads * head_bytes
        sliding_window = model.size("sliding_window") if kind == "sliding" else None
        layers.append(_CachedLayer(kind, sliding_window, bytes_per_token))
    return layers


def _hybrid_layout(
    deployment: Deployment, layers: list[_CachedLayer], block_tokens: int, page_bytes: int
) -> KVCacheLayout:
    """Groups unlike layers.

    All groups have equally many layers and equal pages, by padding or by longer blocks.
    """
    layer_counts = Counter(layers)
    fewest = min(layer_counts.values())
    most = max(layer_counts.values())
    group_size = most if most < 1.5 * fewest else fewest
    steps_in_flight = 1 if deployment.spec.engine.get("async_scheduling") is False else 2
    tokens_in_flight = steps_in_flight * deployment.max_num_batched_tokens
    gdn_states = 1 + deployment.drafts
    if deployment.prefix_caching:
        # A state is also kept at the last block's edge and at a checkpoint.
        gdn_states += 2

    groups = []
    for (kind, sliding_window, bytes_per_token), count in layer_counts.items():
        fills_page = bytes_per_token and page_bytes % (bytes_per_token * block_tokens) == 0
        group = KVCacheGroup(
            count=_cdiv(count, group_size),
            block_tokens=page_bytes // bytes_per_token if fills_page else block_tokens,
            max_tokens=sliding_window - 1 + tokens_in_flight if sliding_window else None,
            fixed_blocks=gdn_states if kind == "gdn" else None,
        )
        groups.append(group)
    return KVCacheLayout(block_tokens, group_size * page_bytes, tuple(groups))


def layout(deployment: Deployment, default_block_tokens: int = BLOCK_TOKENS) -> KVCacheLayout:
    """Returns the blocks and groups that vLLM would plan for the model and its drafter."""
    layers = _cached_layers(
        deployment, deployment.model, deployment.mtp_layers, deployment.cache_type
    )
    if deployment.drafter and not deployment.drafter.has("num_kv_shared_layers"):
        cache_type = deployment.spec.speculation.get("kv_cache_dtype") or deployment.cache_type
        layers += _cached_layers(
            deployment, deployment.drafter, mtp_layers=0, cache_type=str(cache_type)
        )
    block_tokens = deployment.int_option("block_size", default_block_tokens)
    max_bytes_per_token = max(layer.bytes_per_token for layer in layers)
    if not max_bytes_per_token:
        raise InputError("it has no attention layer.")

    kinds = {layer.kind for layer in layers}
    if kinds == {"full"}:
        block_bytes = block_tokens * sum(layer.bytes_per_token for layer in layers)
        return KVCacheLayout(block_tokens, block_bytes, (KVCacheGroup(1, block_tokens),))
    if "gdn" in kinds:
        # A page of attention must hold one recurrent state.
        block_tokens *= _cdiv(_gdn_state_bytes(deployment), block_tokens * max_bytes_per_token)
    return _hybrid_layout(deployment, layers, block_tokens, block_tokens * max_bytes_per_token)
