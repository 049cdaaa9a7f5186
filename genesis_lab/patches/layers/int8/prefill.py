"""GL7: long steps multiply INT4 weights on INT8 tensor cores."""

import functools
from collections.abc import Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number, optional
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.catalogue.traffic import needs_long_step
from genesis_lab.overlay import loading
from genesis_lab.patches.layers.int8 import _settings
from genesis_lab.patches.layers.marlin_reduce import EXPERTS_KERNEL, INTEGER_KERNEL

_LAYERS = "vllm.model_executor.layers"
_MARLIN = f"{_LAYERS}.quantization.utils.marlin_utils"


def install(settings: Mapping[str, Any]) -> None:
    def enable(*_: object) -> None:
        # Only a worker loads a model, and only a worker may import its own class.
        from genesis_lab.patches.layers.int8 import _worker

        _worker.enable(settings)

    loading.after_loading(enable)


def _has_int4_on_marlin(loaded: LoadedModel) -> bool:
    bits = (kernel.config.weight_type.size_bits for kernel in loaded.kernels(INTEGER_KERNEL))
    experts = loaded.kernels(EXPERTS_KERNEL)
    return 4 in bits or any(kernel.quant_config.use_int4_w4a16 for kernel in experts)


def inapplicable_reason(loaded: LoadedModel) -> str | None:
    if not _has_int4_on_marlin(loaded):
        return "no layer has INT4 weights on Marlin"
    from genesis_lab.patches.layers.int8 import _worker

    return _worker.why_unsuitable(loaded.vllm_config)


GL7 = Patch(
    id="GL7",
    name="int8-prefill",
    purpose=(
        "Marlin multiplies in 16 bits, which is most of the wait for a first token. In a long step "
        "this equalises and rotates both operands, rounds them to INT8, and multiplies on the "
        "faster tensor cores. The weights stay in Marlin's layout, and decode stays on Marlin."
    ),
    applies_when="INT4 weights run on Marlin, on a GPU from Ampere on",
    applies=lambda engine: engine.on_gpu and engine.quantization is not None,
    why_inapplicable=inapplicable_reason,
    why_unreached=functools.partial(needs_long_step, tokens=_settings.MIN_ROWS),
    install=install,
    counts="products in INT8",
    depends_on=(
        loading.LOAD_MODEL,
        f"{_MARLIN}:_marlin_gemm",
        f"{_MARLIN}:marlin_permute_scales",
        f"{_MARLIN}:marlin_permute_bias",
        f"{_MARLIN}:marlin_zero_points",
        "vllm._custom_ops:moe_wna16_marlin_gemm",
    ),
    check_depends_on=(
        INTEGER_KERNEL,
        EXPERTS_KERNEL,
        *_settings.FEED_FORWARD_LAYERS,
        *(f"{method}.apply" for method in _settings.PLAIN_METHODS),
        f"{_LAYERS}.fused_moe.experts.marlin_moe:_fused_marlin_moe",
        "vllm.v1.worker.gpu.warmup:run_mixed_prefill_decode_warmup",
        "vllm.v1.worker.gpu_worker:Worker._compile_or_warm_up_model",
        "vllm.v1.worker.gpu_worker:Worker.determine_available_memory",
    ),
    credit="genesis-lab; NInfer widens INT4 to INT8; SmoothQuant equalises, and QuaRot rotates",
    exact=False,
    preset="fast",
    tunables=(
        Tunable(
            _settings.MIN_ROWS_VARIABLE,
            "",
            "every layer switches to INT8 at this many tokens, whatever the tuning table says",
            optional(number(int, _settings.FEWEST_ROWS, 2**24)),
        ),
        Tunable(
            _settings.SKIP_VARIABLE,
            "",
            "the layers that stay on Marlin, by parts of their names: `down_proj, layers.0`",
            _settings.layer_names,
        ),
    ),
)

PATCHES = (GL7,)
