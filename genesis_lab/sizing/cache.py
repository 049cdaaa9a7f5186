"""Models how vLLM cuts its KV cache into blocks, and how many of them one request needs."""

import bisect
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from genesis_kernels.turboquant.layout import PRESETS
from genesis_kernels.turboquant.page_fitting import compressed_block, fitting_block
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError
from genesis_lab.sizing import context_drafts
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
    # DFlash keeps only the tail of each step, which is never more blocks than this.
    max_blocks: int | None = None

    def blocks(self, tokens: int) -> int:
        """Returns the blocks that a request of this length takes in these groups."""
        if self.fixed_blocks:
            return self.count * self.fixed_blocks
        if self.max_tokens:
            blocks = _cdiv(min(tokens, self.max_tokens), self.block_tokens) + 1
            return self.count * min(blocks, self.max_blocks or blocks)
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
    # GL3 gives it another format than TurboQuant, in blocks that fit TurboQuant's page.
    is_fitted: bool = False
    is_sliding_drafter: bool = False


def _drafts_with_dflash(deployment: Deployment) -> bool:
    return deployment.spec.speculation.get("method") == "dflash"


def _type_beside_turboquant(deployment: Deployment, model: ModelShape, kind: str) -> str | None:
    """Returns the cache type that GL3 gives a layer which TurboQuant cannot serve."""
    if "GL3" not in deployment.patches:
        return None
    is_drafter = model is deployment.drafter
    if is_drafter and _drafts_with_dflash(deployment) and not model.has("is_causal"):
        return "auto"
    if kind == "sliding" and (is_drafter or "full" in model.layer_kinds()):
        return "int8_per_token_head"
    return None


def _cached_layers(
    deployment: Deployment, model: ModelShape, mtp_layers: int, cache_type: str
) -> list[_CachedLayer]:
    """Returns the layers that have a cache of their own, the MTP layers last."""
    kinds = model.layer_kinds()
    num_unshared = len(kinds) - int(model.setting("num_kv_shared_layers", 0))
    kinds = kinds[:num_unshared] + ["full"] * mtp_layers
    other_types = {
        kind: _type_beside_turboquant(deployment, model, kind) if cache_type in PRESETS else None
        for kind in kinds
    }
    skips_end_layers = cache_type in PRESETS and "gdn" not in kinds
    skips_end_layers &= not any(other_types.values())
    layers = []
    for i, kind in enumerate(kinds):
        _, num_kv_heads, head_size = model.attention(sliding=kind == "sliding")
        is_end_layer = not UNCOMPRESSED_END_LAYERS <= i < len(kinds) - UNCOMPRESSED_END_LAYERS
        layer_cache_type = "auto" if skips_end_layers and is_end_layer else cache_type
        layer_cache_type = other_types[kind] or layer_cache_type
        bytes_per_token = 0
        if kind != "gdn":
            head_bytes = slot_bytes(layer_cache_type, head_size, deployment.dtype_bytes)
            bytes_per_token = num_kv_heads * head_bytes
        sliding_window = model.size("sliding_window") if kind == "sliding" else None
        is_fitted = other_types[kind] is not None
        is_sliding_drafter = kind == "sliding" and model is deployment.drafter
        layers.append(
            _CachedLayer(kind, sliding_window, bytes_per_token, is_fitted, is_sliding_drafter)
        )
    return layers


def _hybrid_layout(
    deployment: Deployment, layers: list[_CachedLayer], block_tokens: int, page_bytes: int
) -> KVCacheLayout:
    """Groups unlike layers.

    All groups have equally many layers and equal pages, by padding or by longer blocks.
    """
    layer_counts = Counter(layers)
    # A drafter's sliding layers are padded to the size of the others' groups.
    counts = [count for layer, count in layer_counts.items() if not layer.is_sliding_drafter]
    fewest, most = min(counts), max(counts)
    group_size = most if most < 1.5 * fewest else fewest
    steps_in_flight = 1 if deployment.spec.engine.get("async_scheduling") is False else 2
    tokens_in_flight = steps_in_flight * deployment.max_num_batched_tokens
    drafts = context_drafts.longest_block(deployment)
    has_one_state = context_drafts.has_one_state(deployment)
    gdn_states = context_drafts.gdn_states(deployment).pages(drafts, has_one_state)

    groups = []
    for layer, count in layer_counts.items():
        kind, sliding_window, bytes_per_token, is_fitted, is_sliding_drafter = layer
        fills_page = bytes_per_token and page_bytes % (bytes_per_token * block_tokens) == 0
        group_block_tokens = page_bytes // bytes_per_token if fills_page else block_tokens
        if is_fitted:
            group_block_tokens = fitting_block(block_tokens, page_bytes, bytes_per_token)
        max_blocks = None
        if sliding_window and is_sliding_drafter and _drafts_with_dflash(deployment):
            tail_blocks = _cdiv(sliding_window + drafts, group_block_tokens) + 1
            max_blocks = (steps_in_flight + 1) * tail_blocks
        group = KVCacheGroup(
            count=_cdiv(count, group_size),
            block_tokens=group_block_tokens,
            max_tokens=sliding_window - 1 + tokens_in_flight if sliding_window else None,
            fixed_blocks=gdn_states if kind == "gdn" else None,
            max_blocks=max_blocks,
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
    if any(layer.is_fitted for layer in layers):
        widest = max_bytes_per_token
        max_bytes_per_token = max(layer.bytes_per_token for layer in layers if not layer.is_fitted)
        block_tokens = compressed_block(block_tokens, max_bytes_per_token, widest)
    if "gdn" in kinds:
        # A page of attention must hold one recurrent state.
        state_bytes = context_drafts.gdn_states(deployment).page_bytes(
            context_drafts.longest_block(deployment), context_drafts.has_one_state(deployment)
        )
        block_tokens *= _cdiv(state_bytes, block_tokens * max_bytes_per_token)
    return _hybrid_layout(deployment, layers, block_tokens, block_tokens * max_bytes_per_token)
