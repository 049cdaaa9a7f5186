"""Interpreted on a CPU, compiled on a GPU."""

import pytest
import torch

from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_kernels.turboquant.store import store_fp8

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def stored(key, value, slots):
    layout = SlotLayout.of("turboquant_k8v4", key.shape[-1])
    pages = -(-(max(slots) + 1) // 16)
    cache = torch.full((pages, 16, key.shape[1], layout.size), 255, device=DEVICE).byte()
    store_fp8(key, value, cache, torch.tensor(slots, device=DEVICE))
    return cache.flatten(0, 1), layout


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_number_becomes_the_e4m3_that_torch_gives(dtype):
    numbers = torch.arange(-(2**15), 2**15, device=DEVICE).short().view(dtype).nan_to_num(0)
    # The interpreter has no bfloat16, and every one of them is a float32.
    key = (numbers if DEVICE == "cuda" else numbers.float()).view(-1, 1, 256)
    slots, _ = stored(key, torch.zeros_like(key), range(len(key)))
    expected = key.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    assert torch.equal(slots[..., :256], expected)


@pytest.mark.parametrize("size", [64, 96, 256])
def test_slots_are_those_of_the_reference_and_no_other_is_touched(size):
    torch.manual_seed(0)
    # Slices of one fused projection, as vLLM passes them.
    key, value = (4 * torch.randn(4, 2, 3, size, device=DEVICE).half()).unbind(1)
    value[2, 1] = 0.25
    slots, layout = stored(key, value, [17, -1, 3, 31])
    expected = reference.fp8_slots(key, value)[[0, 2, 3]]
    written = slots[[17, 3, 31]]
    assert torch.equal(written[..., :size], expected[..., :size])
    values = [reference.dequantise(s, layout, None)[1] for s in (written, expected)]
    # A GPU's division may put a value that lies on a boundary on its other side.
    assert (values[0] != values[1]).float().mean() < 2e-3
    steps = (value.amax(-1) - value.amin(-1))[[0, 2, 3], :, None] / 15
    assert ((values[0] - value[[0, 2, 3]]).abs() <= 0.52 * steps).all()
    assert (slots != 255).any(-1).any(-1).nonzero().flatten().tolist() == [3, 17, 31]
