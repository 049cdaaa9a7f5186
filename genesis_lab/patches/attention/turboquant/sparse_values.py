"""PN26b and P67c: skip the value work for tiles of negligible weight."""

from collections.abc import Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number, one_of, optional
from genesis_lab.overlay import engagement, tuned
from genesis_lab.patches.attention.turboquant.decode import P40
from genesis_lab.patches.attention.turboquant.launch import OUR_SMALLEST_TILE

TILE = Tunable(
    "GENESIS_PN26_SPARSE_V_BLOCK_KV",
    "",
    f"tokens a tile, in steps of one row; under {OUR_SMALLEST_TILE} it is not used",
    optional(one_of(*(2**power for power in range(9)))),
    remark=lambda tokens: (
        f"not used, since a tile has at least {OUR_SMALLEST_TILE} tokens"
        * (tokens < OUR_SMALLEST_TILE)
    ),
)
WARPS = Tunable(
    "GENESIS_PN26_SPARSE_V_NUM_WARPS",
    "",
    "warps a program, in steps of one row",
    optional(one_of(1, 2, 4, 8, 16)),
)

_rules: dict[str, dict[str, Any]] = {}
_ready: dict[str, Any] = {}


def allocate_counts(device: Any) -> None:
    """While the model is built: memory allocated in a graph's capture would belong to the graph."""
    from genesis_kernels.turboquant.attention import Sparsity, TileCounts

    for patch_id in _rules.keys() - _ready.keys():
        counts = TileCounts(device)
        _ready[patch_id] = Sparsity(counts, **_rules[patch_id])
        seen_and_skipped = counts.on_host.numpy()
        engagement.watch(f"{patch_id} tiles seen", lambda n=seen_and_skipped: int(n[0]))  # type: ignore[misc]
        engagement.watch(patch_id, lambda n=seen_and_skipped: int(n[1]))  # type: ignore[misc]


def sparsity(rows: int) -> Any:
    return _ready.get("PN26b" if rows <= 1 else "P67c")


def _declare(patch_id: str, prefix: str, *launch: Tunable, **rest: Any) -> Patch:
    threshold, factor, start = (
        f"{prefix}_{end}" for end in ("THRESHOLD", "SCALE_FACTOR", "MIN_CTX")
    )

    def install(tunables: Mapping[str, Any]) -> None:
        rule = {"scale_factor": tunables[factor], "threshold": 0.0}
        if not tunables[factor]:
            rule["threshold"] = tunables[threshold]
        if any(rule.values()):
            _rules[patch_id] = rule | {"from_length": tunables[start]}
        if (tunables.get(TILE.variable) or 0) >= OUR_SMALLEST_TILE:
            tuned.overrides.setdefault("tq-decode", {})["tile_tokens"] = tunables[TILE.variable]
        if tunables.get(WARPS.variable):
            tuned.overrides.setdefault("tq-decode", {})["warps"] = tunables[WARPS.variable]

    return Patch(
        id=patch_id,
        install=install,
        counts="tiles whose values were skipped",
        depends_on=P40.depends_on,
        exact=False,
        tunables=(
            Tunable(
                threshold,
                "0.001",
                "skips a tile whose weights are all under this share of the largest; 0 is exact",
                number(float, 0, 1),
            ),
            Tunable(
                factor,
                "0",
                "if not 0, the threshold is this over the context's length",
                number(float, 0, 1e6),
            ),
            Tunable(start, "8192", "the shortest context", number(int, 0, 2**30)),
            *launch,
        ),
        **rest,
    )


PATCHES = (
    _declare(
        "PN26b",
        "GENESIS_PN26_SPARSE_V",
        TILE,
        WARPS,
        name="tq-sparse-values",
        flag="GENESIS_ENABLE_PN26_SPARSE_V",
        purpose=(
            "In steps of one row, skips the values of a tile whose weights are negligible for "
            "every query head of its group. Its keys are still read."
        ),
        applies_when="the cache is TurboQuant",
        applies=lambda engine: engine.turboquant,
        requires=("P40",),
        credit="Genesis; vllm#41422, BLASST (arXiv 2512.12087)",
    ),
    _declare(
        "P67c",
        "GENESIS_P67_SPARSE_V",
        name="tq-multi-query-sparse-values",
        flag="GENESIS_ENABLE_P67_SPARSE_V",
        purpose=(
            "In verification, skips the values of a tile whose weights are negligible for every "
            "row and query head of its group. The first tile of the context is always kept."
        ),
        applies_when="the cache is TurboQuant and speculation is on",
        applies=lambda engine: engine.turboquant and engine.speculative_method is not None,
        requires=("P67",),
        credit="Genesis; vllm#41422, TensorRT-LLM#9821",
    ),
)
