"""Both stores, and reading back. Interpreted on a CPU, compiled on a GPU."""

import pytest
import torch

from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.expand import expand
from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_kernels.turboquant.samples import example_centroids, random_slots
from genesis_kernels.turboquant.store import store
from genesis_kernels.turboquant.store_fp8 import store_fp8

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FP8 = "turboquant_k8v4"
LAYOUTS = [(preset, size) for preset in PRESETS for size in (64, 256)] + [(FP8, 80), (FP8, 192)]
SLOTS = [17, -1, 3, 63, 32, 18, 6]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_number_becomes_the_e4m3_that_torch_gives(dtype):
    numbers = torch.arange(-(2**15), 2**15, device=DEVICE).short().view(dtype).nan_to_num(0)
    # The interpreter has no bfloat16, and every one of them is a float32.
    key = (numbers if DEVICE == "cuda" else numbers.float()).view(-1, 1, 4096)
    cache = torch.zeros(1, len(key), 1, 4096 * 3 // 2 + 4, dtype=torch.uint8, device=DEVICE)
    store_fp8(key, torch.zeros_like(key), cache, torch.arange(len(key), device=DEVICE))
    expected = key.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    assert torch.equal(cache[0, ..., :4096], expected)


def before_and_after(layout):
    """Keys and values as slices of one projection, and stock's cache without and with them."""
    generator = torch.Generator(DEVICE).manual_seed(0)
    fused = 4 * torch.randn(len(SLOTS), 2, 2, layout.head_size, generator=generator, device=DEVICE)
    key, value = fused.half().unbind(1)
    value[2, 1] = 0.25
    before = random_slots((2, 32, 2), layout, generator)
    after, slots = before.clone(), torch.tensor(SLOTS, device=DEVICE)
    written = reference.quantise(key, value, layout, example_centroids(layout, DEVICE))
    after.flatten(0, 1)[slots[slots >= 0]] = written[slots >= 0]
    return (key, value, slots), before, after


def assert_same_bytes(got, expected, before):
    # A value on the boundary between two codes, or a factor's last bit, may go either way.
    assert (got != expected).sum() <= 0.004 * (before != expected).sum()


@pytest.mark.parametrize("size", [64, 96, 256])
def test_stocks_fp8_slots_are_those_of_the_reference(size):
    (key, value, slots), before, after = before_and_after(SlotLayout.of(FP8, size))
    store_fp8(key, value, cache := before.clone(), slots)
    assert_same_bytes(cache, after, before)


@pytest.mark.parametrize(("preset", "size"), LAYOUTS)
def test_our_blocks_are_those_of_the_reference(preset, size):
    layout = SlotLayout.of(preset, size)
    centroids = example_centroids(layout, DEVICE)
    (key, value, slots), *caches = before_and_after(layout)
    before, after = (reference.to_pages(cache, layout, centroids) for cache in caches)
    store(key, value, cache := before.clone(), slots, layout=layout, centroids=centroids)
    assert_same_bytes(cache, after, before)


@pytest.mark.parametrize(("preset", "size"), LAYOUTS)
def test_expanding_gives_the_keys_and_values_of_stocks_slots(preset, size):
    layout, length = SlotLayout.of(preset, size), 75
    centroids = example_centroids(layout, DEVICE)
    slots = random_slots((3, 32, 2), layout, torch.Generator(DEVICE).manual_seed(0))
    pages = torch.tensor([2, 0, 1], dtype=torch.int32, device=DEVICE)
    room = torch.full((2, 2, 96, size), torch.nan, dtype=torch.float16, device=DEVICE)
    cache = reference.to_pages(slots, layout, centroids)
    expand(cache, pages, *room[:, :, :length], layout=layout, centroids=centroids)

    keys, values = reference.dequantise(slots[pages].flatten(0, 1)[:length], layout, centroids)
    if layout.coded_keys:
        keys = keys @ reference.hadamard(size).to(keys)
    expected = torch.stack([keys, values]).transpose(1, 2)
    torch.testing.assert_close(room[:, :, :length].double(), expected, rtol=1.5e-3, atol=1e-4)
    assert room[:, :, length:].isnan().all()
