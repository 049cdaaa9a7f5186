"""P31, P91 and PN11: wrong numbers in layouts that Qwen3.6 does not have, but other models do."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.layers import guards_demo

SMALLEST_GROUP = 32
_LAYERS = "vllm.model_executor.layers"
_GPTQ = f"{_LAYERS}.quantization.auto_gptq:AutoGPTQLinearMethod"


def install_router(_: Mapping[str, Any]) -> None:
    from vllm.model_executor.layers.fused_moe.router.grouped_topk_router import GroupedTopKRouter

    @around(GroupedTopKRouter, "_compute_routing")
    def route(
        stock: Callable[..., Any], router: Any, hidden: Any, logits: Any, *args: Any, **kw: Any
    ) -> Any:
        if router.scoring_func == "softmax" and logits.element_size() < 4:
            engagement.count("P31")
            logits = logits.float()
        return stock(router, hidden, logits, *args, **kw)


def install_groups(_: Mapping[str, Any]) -> None:
    from vllm.model_executor.layers.quantization.auto_gptq import AutoGPTQLinearMethod

    # A kernel counts groups from the start of its shard, so one more row of scales would not do.
    # Smaller groups with repeated scales hold the same weights, and end where the shard does.
    @around(AutoGPTQLinearMethod, "create_weights")
    def create(
        stock: Callable[..., None],
        method: Any,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        *args: Any,
        **options: Any,
    ) -> None:
        shard, group = input_size_per_partition, method.quant_config.group_size
        if group > 0 and shard != input_size and shard % group:
            smaller, load = math.gcd(shard, group), options["weight_loader"]
            if smaller < SMALLEST_GROUP:
                raise ValueError(
                    f"P91: a shard of {shard} inputs cuts groups of {group} into pieces that no "
                    "kernel takes. Use another --tensor-parallel-size."
                )

            def load_repeated(parameter: Any, weight: Any, *rest: Any) -> None:
                if weight.shape[0] == math.ceil(input_size / group):
                    weight = weight.repeat_interleave(group // smaller, 0)
                load(parameter, weight, *rest)

            method.quant_config = copy.copy(method.quant_config)
            method.quant_config.group_size = smaller
            options["weight_loader"] = load_repeated
            engagement.count("P91")
        stock(method, layer, shard, output_partition_sizes, input_size, *args, **options)


def why_no_group_is_cut(loaded: LoadedModel) -> str | None:
    # Its work is done while the layers are built, and leaves no cut group to find.
    if engagement.totals().get("P91"):
        return None
    if not loaded.kernels(_GPTQ):
        return "no layer is loaded as GPTQ"
    return "every shard holds whole groups"


def install_gates(_: Mapping[str, Any]) -> None:
    from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as gdn

    # Inside the custom op, where torch.compile neither traces the count nor drops the copy.
    @around(gdn.QwenGatedDeltaNetAttention, "_forward_core")
    def core(
        stock: Callable[..., Any], layer: Any, mixed_qkv: Any, b: Any, a: Any, *args: Any, **kw: Any
    ) -> Any:
        if a.stride(-1) != 1 or b.stride(-1) != 1:
            engagement.count("PN11")
            a, b = a.contiguous(), b.contiguous()
        return stock(layer, mixed_qkv, b, a, *args, **kw)


_GDN = f"{_LAYERS}.mamba.gdn.qwen_gdn_linear_attn:QwenGatedDeltaNetAttention"

PATCHES = (
    Patch(
        id="P31",
        name="router-softmax-fp32",
        flag="GENESIS_ENABLE_P31",
        purpose=(
            "The grouped router takes its softmax in 16 bits, which can round two experts' scores "
            "to a tie and pick the worse one. This takes it in 32. DeepSeek-V2 has this router; "
            "Qwen3.6 does not."
        ),
        applies_when="experts are routed in groups, by softmax",
        applies=lambda engine: engine.has_expert_groups,
        install=install_router,
        counts="routings in float32",
        depends_on=(
            f"{_LAYERS}.fused_moe.router.grouped_topk_router:GroupedTopKRouter._compute_routing",
            f"{_LAYERS}.fused_moe.router.grouped_topk_router:grouped_topk",
        ),
        credit="Genesis",
        demo=guards_demo.router,
    ),
    Patch(
        id="P91",
        name="gptq-partial-group-scales",
        flag="GENESIS_ENABLE_P91",
        purpose=(
            "Where tensor parallelism cuts through a GPTQ group, Marlin refuses the layer and any "
            "other kernel is given the wrong scales. This splits that layer's groups as it loads, "
            "so that the weights are exact and whole groups fill each shard."
        ),
        applies_when="tensor parallelism cuts a GPTQ layer inside a group",
        applies=lambda engine: "gptq" in (engine.quantization or "") and engine.sharded,
        why_inapplicable=why_no_group_is_cut,
        install=install_groups,
        counts="layers regrouped",
        depends_on=(
            f"{_GPTQ}.create_weights",
            "vllm.model_executor.parameter:RowvLLMParameter.load_row_parallel_weight",
        ),
        credit="Genesis; vllm#39460, vllm#38064",
        at_boot=True,
        demo=guards_demo.groups,
    ),
    Patch(
        id="PN11",
        name="gdn-gate-contiguity",
        flag="GENESIS_ENABLE_PN11_GDN_AB_CONTIGUOUS",
        purpose=(
            "In Qwen3-Next's layout with as many key heads as value heads, a linear-attention "
            "layer's two gates stay interleaved. The prefill kernel then reads the wrong ones, and "
            "the decode kernel refuses them. This copies them apart."
        ),
        applies_when="a Qwen3-Next model has as many linear key heads as value heads",
        applies=lambda engine: engine.has_interleaved_gates,
        install=install_gates,
        counts="steps whose gates were copied",
        depends_on=(f"{_GDN}._forward_core", f"{_GDN}.fix_query_key_value_ordering"),
        credit="Genesis; vllm#41142, vllm#41112",
        demo=guards_demo.gates,
    ),
)
