"""Single layers of vLLM on made-up numbers."""

from types import SimpleNamespace
from typing import Any
from unittest import mock


def misrouted_share() -> float:
    """Of tokens whose two best experts are one BF16 step apart."""
    import torch
    from vllm.model_executor.layers.fused_moe.router.grouped_topk_router import GroupedTopKRouter

    tokens, experts = 256, 16
    logits = torch.zeros(tokens, experts, dtype=torch.bfloat16)
    second = torch.linspace(0.1, 0.2, tokens).bfloat16()
    best = torch.arange(tokens) % 2
    logits[:, :2] = second[:, None]
    logits[torch.arange(tokens), best] = second.nextafter(second + 1)
    router = GroupedTopKRouter(1, experts, num_expert_group=2, topk_group=1)
    with torch.compiler.set_stance("force_eager"):
        _, chosen = router._compute_routing(logits, logits, None)
    return float((chosen[:, 0] != best).float().mean())


def router() -> str:
    return f"Of tokens with two close experts, {misrouted_share():.0%} go to the worse one"


def wrong_scale_share(inputs: int, group: int = 128, ranks: int = 2) -> float:
    """Of a row-parallel GPTQ layer's inputs: those whose scale is missing, or another group's."""
    import torch
    from vllm.model_executor import parameter
    from vllm.model_executor.layers.quantization import auto_gptq

    scales = torch.arange(inputs // group).half()[:, None].repeat(1, 64)
    shard, right = inputs // ranks, 0
    config = auto_gptq.AutoGPTQConfig(4, group, False, True, False, {}, {})
    for rank in range(ranks):
        layer = torch.nn.Module()
        # The one way of multiplying that needs no GPU to be chosen.
        with (
            mock.patch.dict("os.environ", VLLM_BATCH_INVARIANT="1"),
            mock.patch.object(parameter, "get_tensor_model_parallel_rank", return_value=rank),
            mock.patch.object(
                parameter, "get_tensor_model_parallel_world_size", return_value=ranks
            ),
        ):
            method = auto_gptq.AutoGPTQLinearMethod(config)
            load = parameter.RowvLLMParameter.load_row_parallel_weight
            method.create_weights(layer, shard, [64], inputs, 64, torch.half, weight_loader=load)
        layer.scales.weight_loader(layer.scales, scales)
        used = layer.scales[:, 0].repeat_interleave(method.quant_config.group_size)
        due = scales[:, 0].repeat_interleave(group)[rank * shard :][: len(used)]
        right += int((used == due).sum())
    return 1 - right / inputs


def groups() -> str:
    share = wrong_scale_share(33 * 128)
    return f"With 33 groups on two cards, {share:.0%} of the weights get a wrong scale or none"


def gate_error(key_heads: int, value_heads: int) -> float:
    """The worst error of the prefill kernel's beta gate, on what a Qwen3-Next layer hands on."""
    import torch
    from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as gdn

    size, tokens, kind = 16, 8, gdn.QwenGatedDeltaNetAttention

    def prepare(mixed_qkv: Any, b: Any, a: Any, **_: Any) -> Any:
        zeros = a.new_zeros(value_heads)
        return gdn.fused_post_conv_prep(mixed_qkv, a, b, zeros, zeros, key_heads, size, size)[-1]

    # Of the core's branches, this one hands the gates straight on, with no cache to set up.
    layer = SimpleNamespace(
        num_k_heads=key_heads,
        num_v_heads=value_heads,
        head_k_dim=size,
        head_v_dim=size,
        tp_size=1,
        prefix="layer",
        use_replayssm=True,
        _forward_core_decode_non_spec=prepare,
    )
    step = mock.Mock(gdn.GDNAttentionMetadata, spec_sequence_masks=None)
    step.num_prefills, step.num_decodes = 0, tokens
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        projected = torch.ones(tokens, 2 * (key_heads + value_heads) * size)
        both = torch.linspace(-2, 2, tokens * 2 * value_heads).view(tokens, -1)
    query, key, value, _, b, a = kind.fix_query_key_value_ordering(layer, projected, both)
    mixed = torch.cat([x.flatten(1) for x in (query, key, value)], 1)
    context = SimpleNamespace(attn_metadata={"layer": step})
    with mock.patch.object(gdn, "get_forward_context", return_value=context):
        beta = kind._forward_core(layer, mixed_qkv=mixed, b=b, a=a, core_attn_out=None)
    return float((beta - b.sigmoid()).abs().max())


def gates() -> str:
    return f"With 4 key and 4 value heads, a gate between 0 and 1 is off by {gate_error(4, 4):.3f}"
