"""P31, P91 and PN11: wrong numbers in layouts that Qwen3.6 does not have, but other models do."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.layers import guards_demo
from genesis_lab.patches.layers.gdn_prefill import GDN_LAYER

if TYPE_CHECKING:
    import torch

MIN_GROUP_SIZE = 32
_LAYERS = "vllm.model_executor.layers"
_GPTQ = f"{_LAYERS}.quantization.auto_gptq:AutoGPTQLinearMethod"


def install_fp32_routing(_: Mapping[str, Any]) -> None:
    """Installs P31, which gives the grouped router float32 logits for its softmax."""
    from vllm.model_executor.layers.fused_moe.router.grouped_topk_router import GroupedTopKRouter

    @around(GroupedTopKRouter, "_compute_routing")
    def compute_routing(
        stock: Callable[..., Any],
        router: GroupedTopKRouter,
        hidden_states: torch.Tensor,
        router_logits: torch.Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if router.scoring_func == "softmax" and router_logits.element_size() < 4:
            engagement.count("P31")
            router_logits = router_logits.float()
        return stock(router, hidden_states, router_logits, *args, **kwargs)


def install_group_splitting(_: Mapping[str, Any]) -> None:
    """Installs P91, which splits a GPTQ layer's groups where a shard would end inside one."""
    from vllm.model_executor.layers.quantization.auto_gptq import AutoGPTQLinearMethod

    # A kernel counts groups from the start of its shard, so one more row of scales would not do.
    # Smaller groups with repeated scales hold the same weights, and end where the shard does.
    @around(AutoGPTQLinearMethod, "create_weights")
    def create_weights(
        stock: Callable[..., None],
        method: AutoGPTQLinearMethod,
        layer: torch.nn.Module,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        shard_size = input_size_per_partition
        group_size = method.quant_config.group_size
        if group_size > 0 and shard_size != input_size and shard_size % group_size:
            split_size = math.gcd(shard_size, group_size)
            if split_size < MIN_GROUP_SIZE:
                raise ValueError(
                    f"P91: a shard of {shard_size} inputs cuts groups of {group_size} into pieces "
                    "that no kernel takes. Use another --tensor-parallel-size."
                )
            stock_loader = kwargs["weight_loader"]

            def load_repeated(
                parameter: torch.nn.Parameter, weight: torch.Tensor, *loader_args: Any
            ) -> None:
                has_row_per_group = weight.shape[0] == math.ceil(input_size / group_size)
                if has_row_per_group:
                    weight = weight.repeat_interleave(group_size // split_size, 0)
                stock_loader(parameter, weight, *loader_args)

            method.quant_config = copy.copy(method.quant_config)
            method.quant_config.group_size = split_size
            kwargs["weight_loader"] = load_repeated
            engagement.count("P91")
        stock(method, layer, shard_size, output_partition_sizes, input_size, *args, **kwargs)


def group_splitting_inapplicable_reason(loaded: LoadedModel) -> str | None:
    """Returns why P91 split no group, or None if it did."""
    # Its work is done while the layers are built, and leaves no cut group to find.
    if engagement.totals().get("P91"):
        return None
    if not loaded.kernels(_GPTQ):
        return "no layer is loaded as GPTQ"
    return "every shard holds whole groups"


def install_contiguous_gates(_: Mapping[str, Any]) -> None:
    """Installs PN11, which copies a GDN layer's gates `a` and `b` apart if they are interleaved."""
    from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention

    # Inside the custom op, where torch.compile neither traces the count nor drops the copy.
    @around(QwenGatedDeltaNetAttention, "_forward_core")
    def forward_core(
        stock: Callable[..., Any],
        layer: QwenGatedDeltaNetAttention,
        mixed_qkv: torch.Tensor,
        b: torch.Tensor,
        a: torch.Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if a.stride(-1) != 1 or b.stride(-1) != 1:
            engagement.count("PN11")
            a, b = a.contiguous(), b.contiguous()
        return stock(layer, mixed_qkv, b, a, *args, **kwargs)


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
        install=install_fp32_routing,
        counts="routings in float32",
        depends_on=(
            f"{_LAYERS}.fused_moe.router.grouped_topk_router:GroupedTopKRouter._compute_routing",
            f"{_LAYERS}.fused_moe.router.grouped_topk_router:grouped_topk",
        ),
        credit="Genesis",
        demo=guards_demo.show_routing,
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
        why_inapplicable=group_splitting_inapplicable_reason,
        install=install_group_splitting,
        counts="layers regrouped",
        depends_on=(
            f"{_GPTQ}.create_weights",
            "vllm.model_executor.parameter:RowvLLMParameter.load_row_parallel_weight",
        ),
        credit="Genesis; vllm#39460, vllm#38064",
        at_boot=True,
        demo=guards_demo.show_group_scales,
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
        install=install_contiguous_gates,
        counts="steps whose gates were copied",
        depends_on=(f"{GDN_LAYER}._forward_core", f"{GDN_LAYER}.fix_query_key_value_ordering"),
        credit="Genesis; vllm#41142, vllm#41112",
        demo=guards_demo.show_gates,
    ),
)
