"""How the attention loop is launched: its tunable settings, and the tile that follows from them."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import triton

from genesis_kernels.attention.geometry import CacheGeometry, PageGeometry
from genesis_kernels.attention.pages import ELEMENT_TYPES

Geometry = PageGeometry | CacheGeometry
MIN_SHARES = 4
EIGHT_BIT = [name for name, element in ELEMENT_TYPES.items() if element.itemsize == 1]


@dataclass(frozen=True)
class LaunchConfig:
    """The tunable launch settings. The defaults are TurboQuant's, and `default_launch` has others.

    They are the winner of `data/tune-attention`, with one tile fewer prefetched, so that two
    programs fit in the shared memory of an RTX 3090's multiprocessor with every preset.
    """

    tile_tokens: int = 64
    max_rows: int = 32
    warps: int = 4
    # Three stages prefetch one tile into shared memory, and five prefetch two: the block table
    # takes stages as well.
    stages: int = 3
    # With one stage, what of the next tile goes into registers: nothing, keys, or keys and values.
    prefetch: int = 1
    # Registers allow two programs on a multiprocessor, so two of them make one full wave.
    programs_per_multiprocessor: int = 2


class Tile(NamedTuple):
    """What one program of `attend_split` takes at a time, as the kernel's constants."""

    TOKENS: int
    ROWS: int
    MORE_ROWS: int
    PADDED_D: int
    K_WIDTH: int
    WARPS: int
    STAGES: int
    PREFETCH: int
    MASKS_EVERY_TILE: bool
    RESCALES_EVERY_TILE: bool


def _rows_per_program(rows: int, max_rows: int) -> int:
    return int(triton.cdiv(rows, triton.cdiv(rows, max_rows)))


def default_launch(geometry: Geometry, rows: int, is_sparse: bool = False) -> LaunchConfig:
    """Returns the settings for so many rows of a KV head: as much prefetch as registers allow."""
    if geometry.D > 256:
        launch = LaunchConfig(max_rows=16, stages=1, prefetch=0)
        if rows <= 128:
            return launch
        return replace(launch, tile_tokens=128, max_rows=32, warps=8, programs_per_multiprocessor=1)
    if geometry.FORMAT == "turboquant":
        if rows <= 8 and not is_sparse and not _uses_wgmma(8, LaunchConfig()):
            return LaunchConfig(stages=1, programs_per_multiprocessor=4)
        return LaunchConfig()
    if geometry.D <= 128:
        return LaunchConfig(max_rows=48, stages=1, prefetch=2)
    # Exactly 32 rows, as of the 35B with three drafts, are faster in two programs.
    max_rows = 16 if rows == 32 else 48
    launch = LaunchConfig(max_rows=max_rows, stages=1)
    rows = _rows_per_program(rows, max_rows)
    has_spare_registers = rows <= 24 and not _uses_wgmma(triton.next_power_of_2(rows), launch)
    return replace(launch, prefetch=int(has_spare_registers))


@functools.cache
def _num_multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return 1
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def fill_gpu(programs_per_share: int, device: torch.device, launch: LaunchConfig) -> int:
    """Returns as many shares as fill the GPU once."""
    programs_per_wave = _num_multiprocessors(device) * launch.programs_per_multiprocessor
    num_shares = max(programs_per_wave // programs_per_share, MIN_SHARES)
    # Two shares over a power of two would cost the merge a tile of twice the size.
    return num_shares // 8 * 8 if num_shares > 32 else num_shares


def _uses_wgmma(tile_rows: int, launch: LaunchConfig) -> bool:
    """Returns whether Triton multiplies with Hopper's own instructions."""
    if triton.knobs.runtime.interpret or triton.knobs.runtime.override_arch:
        return False
    min_rows = 16 if triton.__version__.startswith("3.6") else 8
    fits = tile_rows >= min_rows and launch.tile_tokens >= 64 and launch.warps >= 4
    return fits and triton.runtime.driver.active.get_current_target().arch == 90


def _k_width(tile_rows: int, geometry: Geometry, launch: LaunchConfig) -> int:
    """Returns how many neighbours on a product's summed axis Triton gives one thread.

    A wrong answer costs only speed.
    """
    if geometry.FORMAT != "turboquant" and not triton.__version__.startswith("3.6"):
        return 2
    return 2 if _uses_wgmma(tile_rows, launch) else 4


def _parts(rows: int, geometry: Geometry, launch: LaunchConfig) -> tuple[int, int]:
    """Returns the sizes of a program's two parts. The second may be 0."""
    rows = _rows_per_program(rows, launch.max_rows)
    whole = max(triton.next_power_of_2(rows), 8)
    # For two parts, Triton 3.8 unpacks TurboQuant's values twice.
    if geometry.FORMAT == "turboquant" or whole < 32 or rows > whole * 3 // 4:
        return whole, 0
    # Both parts must take the same operands.
    if _uses_wgmma(whole // 2, launch) != _uses_wgmma(whole // 4, launch):
        return whole, 0
    return whole // 2, whole // 4


def choose_tile(rows: int, geometry: Geometry, launch: LaunchConfig, is_sparse: bool) -> Tile:
    """Returns the tile that wastes the fewest rows, for so many rows of a KV head."""
    tile_rows, more_rows = _parts(rows, geometry, launch)
    stages = launch.stages
    if is_sparse and tile_rows > 16:
        assert isinstance(geometry, CacheGeometry)
        # The branch around the values takes the registers that prefetching would need.
        stages = min(stages, 3 if geometry.KEY_BITS == 3 else 1)
    is_compute_bound = geometry.FORMAT in EIGHT_BIT and tile_rows + more_rows > 32
    return Tile(
        TOKENS=launch.tile_tokens,
        ROWS=tile_rows,
        MORE_ROWS=more_rows,
        PADDED_D=triton.next_power_of_2(geometry.D),
        K_WIDTH=_k_width(tile_rows, geometry, launch),
        WARPS=launch.warps,
        STAGES=stages,
        PREFETCH=launch.prefetch if stages == 1 and not is_sparse else 0,
        # A branch around the mask can hide from Triton that one product feeds the other. It then
        # lays the first out for itself, and the keys pass through shared memory.
        MASKS_EVERY_TILE=geometry.FORMAT != "turboquant" and not more_rows,
        # Otherwise the warps agree on new maxima only when a weight grows too large.
        RESCALES_EVERY_TILE=not is_compute_bound or _uses_wgmma(tile_rows, launch),
    )


def register_limit(tile: Tile, geometry: Geometry, is_sparse: bool) -> int:
    """Returns the most registers per thread.

    Without a limit, the assembler may spill to reach a round number of its own choice.
    """
    is_small = (tile.ROWS, tile.TOKENS, tile.WARPS) == (8, 64, 4) and tile.PADDED_D <= 256
    if is_small and geometry.FORMAT == "turboquant" and tile.K_WIDTH == 4 and not is_sparse:
        # Four programs then share a multiprocessor, or three.
        return 128 if tile.PREFETCH else 168
    return min(255, 2048 // tile.WARPS)
