"""Shows the faults behind P31, P91 and PN11 in single layers of vLLM, on synthetic inputs."""

from types import SimpleNamespace
from unittest import mock


def misrouted_fraction() -> float:
    """Returns the fraction of tokens sent to the worse of two experts one BF16 step apart."""
    import torch
    from vllm.model_executor.layers.fused_moe.router.grouped_topk_router import GroupedTopKRouter

    num_tokens = 256
    num_experts = 16
    logits = torch.zeros(num_tokens, num_experts, dtype=torch.bfloat16)
    second_logit = torch.linspace(0.1, 0.2, num_tokens).bfloat16()
    best_expert = torch.arange(num_tokens) % 2
    logits[:, :2] = second_logit[:, None]
    logits[torch.arange(num_tokens), best_expert] = second_logit.nextafter(second_logit + 1)
    router = GroupedTopKRouter(1, num_experts, num_expert_group=2, topk_group=1)
    with torch.compiler.set_stance("force_eager"):
        _, topk_ids = router._compute_routing(logits, logits, None)
    return float((topk_ids[:, 0] != best_expert).float().mean())


def show_routing() -> str:
    return f"Of tokens with two close experts, {misrouted_fraction():.0%} go to the worse one"


def wrong_scale_fraction(input_size: int, group_size: int = 128, tp_size: int = 2) -> float:
    """Returns the fraction of a row-parallel GPTQ layer's inputs with a wrong or missing scale."""
    import torch
    from vllm.model_executor import parameter
    from vllm.model_executor.layers.quantization import auto_gptq

    output_size = 64
    shard_size = input_size // tp_size
    scales = torch.arange(input_size // group_size).half()[:, None].repeat(1, output_size)
    scale_per_input = scales[:, 0].repeat_interleave(group_size)
    config = auto_gptq.AutoGPTQConfig(
        weight_bits=4,
        group_size=group_size,
        desc_act=False,
        is_sym=True,
        lm_head_quantized=False,
        dynamic={},
        full_config={},
    )
    num_correct = 0
    for rank in range(tp_size):
        layer = torch.nn.Module()
        with (
            # This selects the one kernel that can be chosen without a GPU.
            mock.patch.dict("os.environ", VLLM_BATCH_INVARIANT="1"),
            mock.patch.object(parameter, "get_tensor_model_parallel_rank", return_value=rank),
            mock.patch.object(
                parameter, "get_tensor_model_parallel_world_size", return_value=tp_size
            ),
        ):
            method = auto_gptq.AutoGPTQLinearMethod(config)
            method.create_weights(
                layer,
                input_size_per_partition=shard_size,
                output_partition_sizes=[output_size],
                input_size=input_size,
                output_size=output_size,
                params_dtype=torch.half,
                weight_loader=parameter.RowvLLMParameter.load_row_parallel_weight,
            )
        layer.scales.weight_loader(layer.scales, scales)
        loaded = layer.scales[:, 0].repeat_interleave(method.quant_config.group_size)
        expected = scale_per_input[rank * shard_size :][: len(loaded)]
        num_correct += int((loaded == expected).sum())
    return 1 - num_correct / input_size


def show_group_scales() -> str:
    fraction = wrong_scale_fraction(33 * 128)
    return f"With 33 groups on two GPUs, {fraction:.0%} of the weights get a wrong scale or none"


def gate_error(key_heads: int, value_heads: int) -> float:
    """Returns the largest error of the prefill kernel's beta, given a Qwen3-Next layer's gates."""
    import torch
    from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as gdn

    head_size = 16
    num_tokens = 8
    layer_class = gdn.QwenGatedDeltaNetAttention

    def compute_beta(
        mixed_qkv: torch.Tensor, b: torch.Tensor, a: torch.Tensor, **_: object
    ) -> torch.Tensor:
        zeros = a.new_zeros(value_heads)
        *_others, beta = gdn.fused_post_conv_prep(
            mixed_qkv, a, b, zeros, zeros, key_heads, head_size, head_size
        )
        return beta

    # Of the core's branches, this one hands the gates straight on, with no cache to set up.
    layer = SimpleNamespace(
        num_k_heads=key_heads,
        num_v_heads=value_heads,
        head_k_dim=head_size,
        head_v_dim=head_size,
        tp_size=1,
        prefix="layer",
        use_replayssm=True,
        _forward_core_decode_non_spec=compute_beta,
    )
    metadata = mock.Mock(
        gdn.GDNAttentionMetadata, spec_sequence_masks=None, num_prefills=0, num_decodes=num_tokens
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        mixed_qkvz = torch.ones(num_tokens, 2 * (key_heads + value_heads) * head_size)
        mixed_ba = torch.linspace(-2, 2, num_tokens * 2 * value_heads).view(num_tokens, -1)
    query, key, value, _, b, a = layer_class.fix_query_key_value_ordering(
        layer, mixed_qkvz, mixed_ba
    )
    mixed_qkv = torch.cat([query.flatten(1), key.flatten(1), value.flatten(1)], 1)
    context = SimpleNamespace(attn_metadata={"layer": metadata})
    with mock.patch.object(gdn, "get_forward_context", return_value=context):
        beta = layer_class._forward_core(layer, mixed_qkv=mixed_qkv, b=b, a=a, core_attn_out=None)
    return float((beta - b.sigmoid()).abs().max())


def show_gates() -> str:
    error = gate_error(key_heads=4, value_heads=4)
    return f"With 4 key and 4 value heads, a gate between 0 and 1 is off by {error:.3f}"
