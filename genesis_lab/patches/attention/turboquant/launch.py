"""P18b: set the launch of TurboQuant decode by hand, in stock's kernel and in ours."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, one_of, optional
from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around_launch
from genesis_lab.patches.attention.turboquant import _parts

TILE = "VLLM_TQ_DECODE_BLOCK_KV"
WARPS = "VLLM_TQ_DECODE_NUM_WARPS"
STAGES = "VLLM_TQ_DECODE_NUM_STAGES"
OUR_KNOBS = {TILE: "tile_tokens", WARPS: "warps", STAGES: "stages"}
STOCK_OPTIONS = {TILE: "BLOCK_KV", WARPS: "num_warps", STAGES: "num_stages"}
# A tensor core takes no fewer tokens.
MIN_TILE_TOKENS = 16
TILE_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def install(tunables: Mapping[str, Any]) -> None:
    from vllm.v1.attention.ops import triton_turboquant_decode

    set_variables = {variable: value for variable, value in tunables.items() if value is not None}
    tuned.overrides["tq-attention"] = {
        OUR_KNOBS[variable]: value
        for variable, value in set_variables.items()
        if variable != TILE or value >= MIN_TILE_TOKENS
    }

    if tuned.overrides["tq-attention"]:
        _parts.installed.launch_callbacks.append(lambda: engagement.count("P18b"))

    stock_options = {STOCK_OPTIONS[variable]: value for variable, value in set_variables.items()}

    @around_launch(triton_turboquant_decode, "_tq_decode_stage1")
    def launch(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if stock_options:
            engagement.count("P18b")
        return stock(*args, **kwargs | stock_options)


def _tunable(variable: str, meaning: str, *choices: int) -> Tunable:
    return Tunable(variable, "", meaning, optional(one_of(*choices)), enables=True)


PATCHES = (
    Patch(
        id="P18b",
        name="tq-decode-launch-tuning",
        flag="GENESIS_ENABLE_P18B",
        purpose=(
            "Stock launches TurboQuant decode with 4 tokens per tile, 1 warp and 1 stage on every "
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
                f"tokens per tile; under {MIN_TILE_TOKENS}, for stock's kernel only",
                *TILE_SIZES,
            ),
            _tunable(WARPS, "warps per program", 1, 2, 4, 8, 16),
            _tunable(STAGES, "stages of software pipelining", *range(1, 8)),
        ),
    ),
)
