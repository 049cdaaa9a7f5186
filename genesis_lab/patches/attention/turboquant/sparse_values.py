"""PN26b and P67c: skip the value work for tiles of negligible weight."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number, one_of, optional
from genesis_lab.overlay import engagement, tuned
from genesis_lab.patches.attention.turboquant import _parts
from genesis_lab.patches.attention.turboquant.decode import P40
from genesis_lab.patches.attention.turboquant.launch import MIN_TILE_TOKENS, TILE_SIZES

if TYPE_CHECKING:
    import torch

    from genesis_kernels.attention.sparsity import Sparsity

DECODE_PREFIX = "GENESIS_PN26_SPARSE_V"
VERIFY_PREFIX = "GENESIS_P67_SPARSE_V"


def _remark_on_small_tile(tile_tokens: int) -> str:
    if tile_tokens < MIN_TILE_TOKENS:
        return f"not used, since a tile has at least {MIN_TILE_TOKENS} tokens"
    return ""


TILE = Tunable(
    "GENESIS_PN26_SPARSE_V_BLOCK_KV",
    "",
    f"tokens per tile, in single-token steps; under {MIN_TILE_TOKENS} it is not used",
    optional(one_of(*TILE_SIZES)),
    remark=_remark_on_small_tile,
)
WARPS = Tunable(
    "GENESIS_PN26_SPARSE_V_NUM_WARPS",
    "",
    "warps per program, in single-token steps",
    optional(one_of(1, 2, 4, 8, 16)),
)


def _counted_sparsity(
    patch_id: str,
    device: "torch.device",
    *,
    threshold: float,
    scale_factor: float,
    min_seq_len: int,
) -> "Sparsity":
    """Returns the kernel's rule for skipping, with new counters that the receipt reports."""
    from genesis_kernels.attention.sparsity import Sparsity, TileCounts

    counts = TileCounts(device)
    seen_and_skipped = counts.on_host.numpy()
    engagement.watch(f"{patch_id} tiles seen", lambda: int(seen_and_skipped[0]))
    engagement.watch(patch_id, lambda: int(seen_and_skipped[1]))
    return Sparsity(counts, threshold, scale_factor, min_seq_len)


def _threshold_tunables(prefix: str) -> tuple[Tunable, ...]:
    return (
        Tunable(
            f"{prefix}_THRESHOLD",
            "0.001",
            "skips a tile whose weights are all under this share of the largest; 0 is exact",
            number(float, 0, 1),
        ),
        Tunable(
            f"{prefix}_SCALE_FACTOR",
            "0",
            "if not 0, the threshold is this over the context's length",
            number(float, 0, 1e6),
        ),
        Tunable(f"{prefix}_MIN_CTX", "8192", "the shortest context", number(int, 0, 2**30)),
    )


def _sparsity_part(
    patch_id: str, prefix: str, tunables: Mapping[str, Any]
) -> _parts.SparsityPart | None:
    """Returns None at a threshold of 0, so that the dense kernel runs."""
    scale_factor = tunables[f"{prefix}_SCALE_FACTOR"]
    threshold = 0.0 if scale_factor else tunables[f"{prefix}_THRESHOLD"]
    if not threshold and not scale_factor:
        return None
    create = functools.partial(
        _counted_sparsity,
        patch_id,
        threshold=threshold,
        scale_factor=scale_factor,
        min_seq_len=tunables[f"{prefix}_MIN_CTX"],
    )
    return _parts.SparsityPart(patch_id, create)


def _install_pn26b(tunables: Mapping[str, Any]) -> None:
    if part := _sparsity_part("PN26b", DECODE_PREFIX, tunables):
        _parts.installed.register_decode_sparsity(part)
    if (tunables.get(TILE.variable) or 0) >= MIN_TILE_TOKENS:
        tuned.overrides.setdefault("tq-decode", {})["tile_tokens"] = tunables[TILE.variable]
    if tunables.get(WARPS.variable):
        tuned.overrides.setdefault("tq-decode", {})["warps"] = tunables[WARPS.variable]


def _install_p67c(tunables: Mapping[str, Any]) -> None:
    if part := _sparsity_part("P67c", VERIFY_PREFIX, tunables):
        _parts.installed.register_verify_sparsity(part)


PATCHES = (
    Patch(
        id="PN26b",
        name="tq-sparse-values",
        flag="GENESIS_ENABLE_PN26_SPARSE_V",
        purpose=(
            "In single-token steps, skips the values of a tile whose weights are negligible for "
            "every query head of its group. Its keys are still read."
        ),
        applies_when="the cache is TurboQuant",
        applies=lambda engine: engine.turboquant,
        install=_install_pn26b,
        counts="tiles whose values were skipped",
        depends_on=P40.depends_on,
        exact=False,
        requires=("P40",),
        tunables=(*_threshold_tunables(DECODE_PREFIX), TILE, WARPS),
        credit="Genesis; vllm#41422, BLASST (arXiv 2512.12087)",
    ),
    Patch(
        id="P67c",
        name="tq-multi-query-sparse-values",
        flag="GENESIS_ENABLE_P67_SPARSE_V",
        purpose=(
            "In verification, skips the values of a tile whose weights are negligible for every "
            "row and query head of its group. The first tile of the context is always kept."
        ),
        applies_when="the cache is TurboQuant and speculation is on",
        applies=lambda engine: engine.turboquant and engine.speculative_method is not None,
        install=_install_p67c,
        counts="tiles whose values were skipped",
        depends_on=P40.depends_on,
        exact=False,
        requires=("P67",),
        tunables=_threshold_tunables(VERIFY_PREFIX),
        credit="Genesis; vllm#41422, TensorRT-LLM#9821",
    ),
)
