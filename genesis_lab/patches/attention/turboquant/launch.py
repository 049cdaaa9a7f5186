"""P18b: set the launch of TurboQuant decode by hand, in stock's kernel and in ours."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, one_of, optional
from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around_launch

TILE, WARPS, STAGES = (f"VLLM_TQ_DECODE_{end}" for end in ("BLOCK_KV", "NUM_WARPS", "NUM_STAGES"))
OURS = {TILE: "tile_tokens", WARPS: "warps", STAGES: "stages"}
STOCKS = {TILE: "BLOCK_KV", WARPS: "num_warps", STAGES: "num_stages"}
# A tensor core takes no fewer tokens.
OUR_SMALLEST_TILE = 16


def install(tunables: Mapping[str, Any]) -> None:
    from vllm.v1.attention.ops import triton_turboquant_decode

    given = {variable: value for variable, value in tunables.items() if value is not None}
    tuned.overrides["tq-attention"] = {
        OURS[variable]: value
        for variable, value in given.items()
        if variable != TILE or value >= OUR_SMALLEST_TILE
    }

    @around_launch(triton_turboquant_decode, "_tq_decode_stage1")
    def launch(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if given:
            engagement.count("P18b")
        return stock(*args, **kwargs | {STOCKS[name]: value for name, value in given.items()})


def _tunable(variable: str, meaning: str, *choices: int) -> Tunable:
    return Tunable(variable, "", meaning, optional(one_of(*choices)), enables=True)


PATCHES = (
    Patch(
        id="P18b",
        name="tq-decode-launch-tuning",
        flag="GENESIS_ENABLE_P18B",
        purpose=(
            "Stock launches TurboQuant decode with 4 tokens a tile, 1 warp and 1 stage on every "
            "card. This sets them by hand, in stock's kernel and in that of P40 and P67, where "
            "they override the tuning table."
        ),
        applies_when="the cache is TurboQuant",
        applies=lambda engine: engine.turboquant,
        install=install,
        counts="attention calls with a launch set by hand",
        depends_on=("vllm.v1.attention.ops.triton_turboquant_decode:_tq_decode_stage1",),
        credit="Genesis",
        tunables=(
            _tunable(
                TILE,
                f"tokens a tile; under {OUR_SMALLEST_TILE}, for stock's kernel only",
                *(2**power for power in range(9)),
            ),
            _tunable(WARPS, "warps a program", 1, 2, 4, 8, 16),
            _tunable(STAGES, "stages of software pipelining", *range(1, 8)),
        ),
    ),
)
