"""GL13: GDN layers verify drafts with one state, in place of one for each draft."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.traffic import needs_drafts
from genesis_lab.overlay import loading
from genesis_lab.patches.layers.gdn_prefill import GDN_LAYER, GDN_MODULE
from genesis_lab.patches.speculation._device import why_not_on_this_device

if TYPE_CHECKING:
    import torch
    from vllm.config import ModelConfig, VllmConfig

# As in the kernels, which this module must not import.
MAX_DRAFTS = 15
HEAD_SIZES = (32, 64, 128)
MODEL_TYPES = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next")
MAMBA_COPIES = "vllm.v1.worker.mamba_utils"
GDN_BUILDER = "vllm.v1.attention.backends.gdn_attn:GDNAttentionMetadataBuilder"
HYBRID_STATE = "vllm.v1.worker.gpu.model_states.mamba_hybrid:MambaHybridModelState"


def why_inapplicable(vllm_config: VllmConfig) -> str | None:
    """Returns why this server keeps a state for each draft, or None. GL8 asks before loading."""
    model = vllm_config.model_config.hf_text_config
    speculation = vllm_config.speculative_config
    parallel = vllm_config.parallel_config
    if model.model_type not in MODEL_TYPES:
        return "the model has none of Qwen's GDN layers"
    if speculation is None:
        return "speculation is off"
    if speculation.num_speculative_tokens > MAX_DRAFTS:
        return f"it verifies at most {MAX_DRAFTS} drafts"
    if not {model.linear_key_head_dim, model.linear_value_head_dim} <= set(HEAD_SIZES):
        return f"our kernel takes only GDN heads of size {', '.join(map(str, HEAD_SIZES))}"
    if speculation.method == "draft_model" and speculation.draft_model_config.is_hybrid:
        return "the draft model has states of its own"
    if parallel.pipeline_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        return "pipeline or prefill context parallelism is on"
    if vllm_config.kv_transfer_config or vllm_config.cache_config.kv_offloading_size:
        return "a KV connector would not know that its pages have changed"
    return why_not_on_this_device()


def install(_: Mapping[str, Any]) -> None:
    def attach(model: torch.nn.Module, vllm_config: VllmConfig, model_config: ModelConfig) -> None:
        if model_config.hf_text_config.model_type in MODEL_TYPES and not why_inapplicable(
            vllm_config
        ):
            # Only now, as it imports the layers, which would give the API server a CUDA context.
            from genesis_lab.patches.speculation import _one_state

            _one_state.attach(vllm_config.model_config.dtype)

    loading.after_loading(attach)


GL13 = Patch(
    id="GL13",
    name="gdn-one-state",
    purpose=(
        "To verify drafts, stock keeps one more GDN state for each draft and sequence, and writes "
        "them all at every step. This keeps one state and a few notes on the block, and adds the "
        "accepted tokens to it after sampling."
    ),
    applies_when="a model with GDN layers speculates on a GPU, with at most 15 drafts",
    applies=lambda engine: engine.on_gpu and engine.has_gdn and bool(engine.speculative_method),
    why_inapplicable=lambda loaded: why_inapplicable(loaded.vllm_config),
    why_unreached=needs_drafts,
    install=install,
    counts="steps whose accepted tokens were added to one state",
    depends_on=(
        loading.LOAD_MODEL,
        "vllm.model_executor.layers.mamba.abstract:get_mamba_num_speculative_blocks",
        "vllm.model_executor.layers.mamba.abstract:MambaBase.bind_kv_cache",
    ),
    check_depends_on=(
        f"{GDN_LAYER}._forward_core",
        f"{GDN_LAYER}._forward_core_decode_spec_fused_norm",
        f"{GDN_MODULE}:fused_mtp_decode_impl",
        f"{GDN_BUILDER}.build",
        f"{GDN_BUILDER}.update_block_table",
        f"{HYBRID_STATE}.prepare_attn",
        f"{HYBRID_STATE}.postprocess_state",
        f"{MAMBA_COPIES}:precopy_mamba_align_fused_kernel",
        f"{MAMBA_COPIES}:postprocess_mamba_fused_kernel",
    ),
    credit="genesis-lab; vLLM's RecoverSSM has the same idea for Kimi's layers",
    preset="recommended",
)

PATCHES = (GL13,)
