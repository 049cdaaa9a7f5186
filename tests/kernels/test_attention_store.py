"""The store into stock's pages, against torch's casts and against stock's own INT8 kernel."""

import pytest
import torch

from genesis_kernels.attention import reference, samples
from genesis_kernels.attention.pages import ELEMENT_TYPES, INT8
from genesis_kernels.attention.store import store
from tests.kernels.test_turboquant_attention import DEVICE

SLOTS = [37, -1, 0, 16]


def stored(cache_format, key, value, slots):
    pages = samples.empty_pages(cache_format, (len(slots) // 16 + 3, 16, 2), key.shape[2], DEVICE)
    store(key, value, pages, torch.tensor(slots, device=DEVICE))
    return pages


def as_slots(pages):
    return pages.words.transpose(1, 2).flatten(0, 1)


@pytest.mark.parametrize("cache_format", ["float16", "fp8_e4m3", "fp8_e5m2"])
@pytest.mark.parametrize("head_size", [96, 512])
def test_each_token_lands_in_its_slot_and_nothing_else_changes(cache_format, head_size):
    torch.manual_seed(0)
    # Slices of a fused projection, with a row of padding past the slots.
    key, value = torch.randn(5, 4, head_size, device=DEVICE).half().chunk(2, dim=1)
    pages = stored(cache_format, key, value, SLOTS)
    expected = torch.full_like(as_slots(pages), -1)
    expected[[37, 0, 16]] = reference.quantise(key, value, pages)[[0, 2, 3]].view(torch.int32)
    assert torch.equal(as_slots(pages), expected)


@pytest.mark.parametrize("cache_format", ["fp8_e4m3", "fp8_e5m2"])
def test_every_float16_rounds_and_saturates_as_torch_does(cache_format):
    numbers = torch.arange(2**16, device=DEVICE).to(torch.int16).view(torch.float16)
    key = numbers.nan_to_num(0, torch.inf, -torch.inf).view(64, 2, 512)
    pages = samples.empty_pages(cache_format, (4, 16, 2), 512, DEVICE)
    pages.key_scale.fill_(1)
    store(key, key, pages, torch.arange(64, device=DEVICE))
    assert torch.equal(as_slots(pages), reference.quantise(key, key, pages).view(torch.int32))


def test_int8_has_the_bytes_of_stocks_kernel():
    from vllm.v1.attention.ops import triton_reshape_and_cache_flash as stock
    from vllm.v1.kv_cache_interface import get_kv_quant_mode

    torch.manual_seed(0)
    key, value = torch.randn(2, 4, 2, 128, device=DEVICE).half()
    value[0] = 0
    ours = stored(INT8, key, value, SLOTS)
    theirs = samples.empty_pages(INT8, (3, 16, 2), 128, DEVICE)
    halves = theirs.data.view(ELEMENT_TYPES[INT8]).transpose(1, 2).chunk(2, dim=-1)
    scales = [half[..., 128:].view(torch.float32)[..., 0] for half in halves]
    slots = torch.tensor(SLOTS, device=DEVICE)
    stock.triton_reshape_and_cache_flash_per_token_head_quant(
        key, value, *halves, *scales, slots, kv_quant_mode=get_kv_quant_mode(INT8)
    )
    assert torch.equal(ours.words, theirs.words)
