"""GL10: GDN's convolution takes a block of drafts at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.traffic import needs_drafts
from genesis_lab.overlay import engagement, loading
from genesis_lab.overlay.hooks import around_if_imported
from genesis_lab.patches.layers.gdn_prefill import GDN_MODULE

if TYPE_CHECKING:
    import torch

UPDATE_NAME = "causal_conv1d_update"


def _update(
    stock: Callable[..., torch.Tensor],
    x: torch.Tensor,
    conv_state: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    **options: Any,
) -> torch.Tensor:
    """Runs a step that verifies drafts in our kernel, and any other in stock's."""
    from genesis_kernels.gdn.convolution import convolve_drafts_

    has_drafts = options.get("num_accepted_tokens") is not None
    is_plain = bias is None and activation == "silu" and x.dtype == conv_state.dtype
    if not (has_drafts and is_plain):
        return stock(x, conv_state, weight, bias, activation, **options)
    convolve_drafts_(
        x,
        conv_state,
        weight,
        state_indices=options["conv_state_indices"],
        num_accepted=options["num_accepted_tokens"],
        query_start_loc=options["query_start_loc"],
        max_query_len=options["max_query_len"],
    )
    engagement.count("GL10")
    return x


def patch_update() -> None:
    """Wraps the convolution of Qwen's GDN layers once, if the model has imported them."""
    around_if_imported(GDN_MODULE, UPDATE_NAME, _update)


def install(_: Mapping[str, Any]) -> None:
    loading.after_loading(lambda model, vllm_config, model_config: patch_update())


GL10 = Patch(
    id="GL10",
    name="gdn-draft-convolution",
    purpose=(
        "When drafts are verified, stock's convolution before each GDN layer walks them one by "
        "one. This takes them all at once, with the same result in every bit."
    ),
    applies_when="a model with GDN layers speculates on a GPU",
    applies=lambda engine: engine.on_gpu and engine.has_gdn and bool(engine.speculative_method),
    why_unreached=needs_drafts,
    install=install,
    counts="convolutions over blocks of drafts",
    depends_on=(
        loading.LOAD_MODEL,
        "vllm.model_executor.layers.mamba.ops.causal_conv1d:_causal_conv1d_update_kernel",
    ),
    credit="genesis-lab",
    preset="recommended",
)

PATCHES = (GL10,)
