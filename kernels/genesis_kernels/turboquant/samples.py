"""Random caches for tests and benchmarks. Any bits are valid codes, so nothing is quantised."""

import torch

from genesis_kernels.turboquant.layout import SlotLayout


def example_centroids(layout: SlotLayout, device: str) -> torch.Tensor:
    """Returns a stand-in for vLLM's codebook: the middles of equally likely bins."""
    levels = 2 ** min(layout.key_bits, 4)
    quantiles = torch.special.ndtri((torch.arange(levels, dtype=torch.float64) + 0.5) / levels)
    return (quantiles / layout.head_size**0.5).float().to(device)


def random_slots(
    shape: tuple[int, ...], layout: SlotLayout, generator: torch.Generator
) -> torch.Tensor:
    """Returns stock's slots, uint8 [*shape, slot_size], with keys and values of variance near 1."""
    device = generator.device
    slots = torch.randint(
        256, (*shape, layout.slot_size), dtype=torch.uint8, device=device, generator=generator
    )

    def random_half_near(centre: float) -> torch.Tensor:
        spread = torch.rand((*shape, 1), device=device, generator=generator) + 0.5
        return (centre * spread).half().view(torch.uint8)

    if layout.coded_keys:
        slots[..., layout.norm_offset : layout.values_offset] = random_half_near(
            layout.head_size**0.5
        )
    else:
        keys = torch.randn((*shape, layout.head_size), device=device, generator=generator)
        slots[..., : layout.values_offset] = keys.to(torch.float8_e4m3fn).view(torch.uint8)
    slots[..., layout.scale_offset : layout.scale_offset + 2] = random_half_near(
        4 / (2**layout.value_bits - 1)
    )
    slots[..., layout.scale_offset + 2 :] = random_half_near(-2)
    return slots
