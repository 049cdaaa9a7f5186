"""Launches every variant of our kernels over stock's pages that a server's steps can reach."""

import itertools

import torch
import triton
from vllm.config import VllmConfig
from vllm.v1.attention.backend import AttentionLayer, max_decode_query_len

from genesis_kernels.attention.batch import Batch
from genesis_kernels.attention.pages import Pages
from genesis_kernels.attention.split import MAX_SPLIT_QUERY_LEN
from genesis_kernels.attention.store import store
from genesis_lab.patches.attention.paged import _segments
from genesis_lab.patches.attention.paged._backend import AttentionImpl


def _distinct_layers(vllm_config: VllmConfig) -> list[AttentionLayer]:
    """Returns one of our layers of each shape, the drafter's included."""
    by_shape = {}
    for layer in vllm_config.compilation_config.static_forward_context.values():
        impl = getattr(layer, "impl", None)
        if isinstance(impl, AttentionImpl) and layer.kv_cache.numel():
            geometry = impl.pages(layer, layer.kv_cache).geometry
            by_shape[impl.num_heads, impl.scoring.soft_cap, layer.dtype, geometry] = layer
    return list(by_shape.values())


def _attend(
    layer: AttentionLayer,
    pages: Pages,
    max_query_len: int,
    num_reqs: int,
    is_decode: bool,
    has_images: bool,
) -> None:
    """Launches a segment of empty requests, which read nothing of the cache."""
    impl = layer.impl
    query = pages.data.new_zeros((1, impl.num_heads, impl.head_size), dtype=layer.dtype)

    def zeros(*shape: int) -> torch.Tensor:
        return query.new_zeros(shape, dtype=torch.int32)

    batch = Batch(zeros(num_reqs, 1), zeros(num_reqs + 1), zeros(num_reqs), max_query_len)
    segment = _segments.Segment(batch, slice(num_reqs), slice(1), 1, is_decode)
    images = zeros(num_reqs, 1, 2) if has_images else None
    segment.attend(query, pages, impl.scoring, images, torch.empty_like(query))


def warm_up(vllm_config: VllmConfig) -> None:
    """Launches the kernels for each shape of layer that our backend serves."""
    max_decode_len = max_decode_query_len(vllm_config)
    query_lens = range(1, MAX_SPLIT_QUERY_LEN + 2)
    launch_lens = sorted({_segments.launch_len(length, max_decode_len) for length in query_lens})
    # Twice the requests get half the splits, so doubling passes over no tile of the merge.
    max_num_reqs = triton.next_power_of_2(vllm_config.scheduler_config.max_num_seqs)
    request_counts = [2**power for power in range(max_num_reqs.bit_length())]
    image_cases = {False, vllm_config.model_config.is_mm_prefix_lm}
    for layer in _distinct_layers(vllm_config):
        pages = layer.impl.pages(layer, layer.kv_cache)
        key = pages.data.new_zeros((1, layer.num_kv_heads, layer.head_size), dtype=layer.dtype)
        store(key, key, pages, slot_mapping=key.new_full((1,), -1, dtype=torch.int64))
        for length, num_reqs, has_images in itertools.product(
            launch_lens, request_counts, image_cases
        ):
            _attend(layer, pages, length, num_reqs, length <= max_decode_len, has_images)
