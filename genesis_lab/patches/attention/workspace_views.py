"""P99 and P98: cache the views that vLLM's shared workspace hands out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.attention.turboquant import _layers
from genesis_lab.patches.layers.gdn_prefill import GDN_LAYER

if TYPE_CHECKING:
    from vllm.v1.worker.workspace import WorkspaceManager

MANAGER = "vllm.v1.worker.workspace:WorkspaceManager"
# Prefill asks for a new shape at most steps, so the cache needs a bound.
MAX_CACHED_REQUESTS = 256
MODULAR_KERNEL = "vllm.model_executor.layers.fused_moe.modular_kernel:FusedMoEKernelModularImpl"


def _view_cache(manager: "WorkspaceManager") -> dict[Any, tuple[int, list[Any]]]:
    """Returns the manager's cache: by slot and request, the bytes required and the views."""
    cache: dict[Any, tuple[int, list[Any]]] = vars(manager).setdefault("genesis_views", {})
    return cache


def install(_: Mapping[str, Any]) -> None:
    import torch
    from vllm.v1.worker.workspace import WorkspaceManager

    @around(WorkspaceManager, "_ensure_workspace_size")
    def ensure_workspace_size(
        stock: Callable[..., Any], manager: WorkspaceManager, required_bytes: int
    ) -> torch.Tensor:
        buffer = manager._current_workspaces[manager._get_workspace_id()]
        if buffer is not None and buffer.numel() < required_bytes:
            # First, or the views would keep the old buffer alive beside the new one.
            _view_cache(manager).clear()
        del buffer
        manager.genesis_last_bytes = required_bytes
        return stock(manager, required_bytes)

    @around(WorkspaceManager, "get_simultaneous")
    def get_simultaneous(
        stock: Callable[..., Any],
        manager: WorkspaceManager,
        *shapes_and_dtypes: tuple[Sequence[int], torch.dtype],
    ) -> list[torch.Tensor]:
        slot = manager._get_workspace_id()
        cache = _view_cache(manager)
        key = slot, *((tuple(shape), dtype) for shape, dtype in shapes_and_dtypes)
        if key not in cache:
            views: list[torch.Tensor] = stock(manager, *shapes_and_dtypes)
            if len(cache) >= MAX_CACHED_REQUESTS:
                cache.clear()
            cache[key] = manager.genesis_last_bytes, list(views)
            return views
        required_bytes, views = cache[key]
        retained = manager._retained[slot]
        if retained and required_bytes > retained[1]:
            manager._retained[slot] = None
        engagement.count("P99")
        return list(views)


def why_inapplicable(loaded: LoadedModel) -> str | None:
    """Returns why no layer of this model asks for the shared workspace, or None if one does."""
    has_p38_scratch = "P38" in loaded.patch_ids and _layers.turboquant_impls(loaded)
    has_gdn_checkpoints = any(
        layer.get_cache_checkpoint_alignment() for layer in loaded.layers(GDN_LAYER)
    )
    if has_p38_scratch or has_gdn_checkpoints or loaded.kernels(MODULAR_KERNEL):
        return None
    reason = _layers.stock_kernel_unused_reason(loaded)
    if reason is None:
        return None
    return f"{reason}, and no experts use the shared workspace"


P99 = Patch(
    id="P99",
    name="workspace-view-cache",
    flag="GENESIS_ENABLE_P99",
    purpose=(
        "Stock's TurboQuant decode, and its experts, cut their scratch out of a shared buffer "
        "anew in every layer of every step. This remembers the views until the buffer grows. It "
        "saves Python time, so a replayed CUDA graph gains nothing."
    ),
    applies_when="stock's kernel reads a TurboQuant cache, or the model has experts",
    applies=lambda engine: engine.turboquant or engine.has_experts,
    why_inapplicable=why_inapplicable,
    install=install,
    counts="requests for scratch that were answered from memory",
    depends_on=tuple(
        f"{MANAGER}.{name}"
        for name in ("get_simultaneous", "get_retained", "_ensure_workspace_size")
    ),
    check_depends_on=(
        f"{MODULAR_KERNEL}._allocate_buffers",
        f"{GDN_LAYER}.get_cache_checkpoint_alignment",
    ),
    credit="Genesis; vllm#40941",
)

P98 = replace(
    P99,
    id="P98",
    name="tq-bypass-workspace",
    flag="GENESIS_ENABLE_P98",
    purpose=(
        "In Genesis this kept scratch for each layer, to save the time of asking for it. P99 "
        "saves that time and costs no memory, so the two ids are one switch."
    ),
    alias_of="P99",
)

PATCHES = (P99, P98)
