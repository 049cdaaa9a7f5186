"""PN59, P103, PN32, P39a and PN29: GDN prefill in our kernel, which keeps the state on chip."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement, loading, tuned
from genesis_lab.overlay.hooks import around_if_imported

if TYPE_CHECKING:
    import torch

    ForwardResult = tuple[torch.Tensor | None, ...]

# Not imported here: that would create a CUDA context in the API server.
CHUNK_MODULE = "vllm.third_party.flash_linear_attention.ops.chunk"
FORWARD_NAME = "chunk_gated_delta_rule_fwd"
GDN_MODULE = "vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn"
GDN_LAYER = f"{GDN_MODULE}:QwenGatedDeltaNetAttention"


def _forward(
    stock: Callable[..., ForwardResult],
    *,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    scale: float,
    initial_state: torch.Tensor | None,
    output_final_state: bool,
    cu_seqlens: torch.Tensor | None,
    core_attn_out: torch.Tensor | None,
    checkpoint_state: torch.Tensor | None,
    checkpoint_offsets: torch.Tensor | None,
    **stock_only: Any,
) -> ForwardResult:
    """Runs vLLM's chunked forward pass in our kernel, or in stock's if ours cannot take it."""
    from genesis_kernels.gdn.prefill import HEAD_SIZES, LaunchConfig, prefill

    key_heads, key_size = k.shape[-2:]
    heads, value_size = v.shape[-2:]
    is_packed = cu_seqlens is not None and core_attn_out is None
    if not is_packed or key_size not in HEAD_SIZES or value_size not in HEAD_SIZES:
        return stock(
            q=q,
            k=k,
            v=v,
            g=g,
            beta=beta,
            scale=scale,
            initial_state=initial_state,
            output_final_state=output_final_state,
            cu_seqlens=cu_seqlens,
            core_attn_out=core_attn_out,
            checkpoint_state=checkpoint_state,
            checkpoint_offsets=checkpoint_offsets,
            **stock_only,
        )
    # Any entry suits steps of every length, and a second launch would compile while requests wait.
    settings: Mapping[str, Any] = tuned.settings(
        "gdn-prefill",
        key_heads=key_heads,
        heads=heads,
        key_size=key_size,
        value_size=value_size,
        rows=1,
    )
    out, final_state = prefill(
        query=q[0],
        key=k[0],
        value=v[0],
        log_decay=g[0],
        beta=beta[0],
        cu_seqlens=cu_seqlens,
        initial_state=initial_state,
        scale=scale,
        checkpoint=None if checkpoint_state is None else (checkpoint_state, checkpoint_offsets),
        launch=LaunchConfig(**settings),
    )
    engagement.count("PN59")
    if not output_final_state:
        final_state = None
    # The other five are for a backward pass, which vLLM does not have.
    return None, out[None], None, final_state, None, None, None


def patch_chunk_forward() -> None:
    """Wraps vLLM's chunked forward pass once, if the model has imported it."""
    around_if_imported(CHUNK_MODULE, FORWARD_NAME, _forward)


def install(_: Mapping[str, Any]) -> None:
    loading.after_loading(lambda model, vllm_config, model_config: patch_chunk_forward())


def inapplicable_reason(loaded: LoadedModel) -> str | None:
    """Returns why no layer would prefill in our kernel, or None if one would."""
    from genesis_kernels.gdn.prefill import HEAD_SIZES

    layers = loaded.layers(GDN_LAYER)
    if not layers:
        return "the model has no GDN layers"
    backends = {layer.gdn_prefill_backend for layer in layers}
    if "triton" not in backends:
        return f"GDN prefill runs on {', '.join(sorted(backends))}, not Triton"
    if not any({layer.head_k_dim, layer.head_v_dim} <= set(HEAD_SIZES) for layer in layers):
        return f"our kernel takes only GDN heads of size {', '.join(map(str, HEAD_SIZES))}"
    # On a CPU a layer names Triton as its backend, and takes another path.
    if all(layer._forward_method == layer.forward_cpu for layer in layers):
        return "GDN prefill runs in vLLM's CPU kernel"
    return None


PN59 = Patch(
    id="PN59",
    name="gdn-windowed-prefill",
    flag="GENESIS_ENABLE_PN59_STREAMING_GDN",
    purpose=(
        "Stock's Triton GDN prefill takes six launches, and writes the state of every chunk and "
        "five more temporaries to memory. This takes two, and keeps the state in registers. It "
        "runs at every step size."
    ),
    applies_when=(
        "the model has GDN layers and prefills them in Triton, as on Ampere and Ada or with "
        "--gdn-prefill-backend triton"
    ),
    applies=lambda engine: engine.has_gdn,
    why_inapplicable=inapplicable_reason,
    install=install,
    counts="GDN layers that prefilled in our kernel",
    depends_on=(loading.LOAD_MODEL,),
    check_depends_on=(f"{GDN_LAYER}.__init__", f"{GDN_MODULE}:ChunkGatedDeltaRule.__init__"),
    credit="Genesis; the chunked delta rule is by Yang, Kautz and Hatamizadeh (2024)",
    preset="recommended",
)

PATCHES = (
    PN59,
    PN59.alias(
        "P103",
        "gdn-split-state-pass",
        "GENESIS_ENABLE_P103",
        "In Genesis this held the states of only some chunks at a time. PN59 holds none.",
    ),
    PN59.alias(
        "PN32",
        "gdn-prefill-slicing",
        "GENESIS_ENABLE_PN32_GDN_CHUNKED_PREFILL",
        "In Genesis this cut a very long step into slices, to bound its temporaries. PN59 drops "
        "most of them, at any length.",
    ),
    PN59.alias(
        "P39a",
        "gdn-kkt-buffer-pool",
        "GENESIS_ENABLE_P39A",
        "In Genesis this shared a buffer for the keys' products. In PN59 they stay in registers.",
    ),
    PN59.alias(
        "PN29",
        "gdn-output-scale-fold",
        "GENESIS_ENABLE_PN29_GDN_SCALE_FOLD",
        "In Genesis this scaled the output once instead of twice. So does PN59's kernel.",
        "Genesis; vllm#41446",
    ),
)
