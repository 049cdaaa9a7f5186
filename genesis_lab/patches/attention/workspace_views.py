"""P99 and P98: remember the views that vLLM's shared workspace hands out."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.attention.turboquant import _layers
from genesis_lab.patches.layers.gdn_prefill import GDN_LAYER

MANAGER = "vllm.v1.worker.workspace:WorkspaceManager"
# Prefill asks for a new shape at most steps, so the memory needs a bound.
MAX_REMEMBERED = 256
MODULAR_KERNEL = "vllm.model_executor.layers.fused_moe.modular_kernel:FusedMoEKernelModularImpl"


def _remembered(manager: Any) -> dict[Any, tuple[int, list[Any]]]:
    """By slot and request: the bytes that the views reach, and the views."""
    found: dict[Any, tuple[int, list[Any]]] = vars(manager).setdefault("genesis_views", {})
    return found


def install(_: Mapping[str, Any]) -> None:
    from vllm.v1.worker.workspace import WorkspaceManager

    @around(WorkspaceManager, "_ensure_workspace_size")
    def ensure(stock: Callable[..., Any], manager: Any, required_bytes: int) -> Any:
        present = manager._current_workspaces[manager._get_workspace_id()]
        if present is not None and present.numel() < required_bytes:
            # First, or the views would keep the old buffer alive beside the new one.
            _remembered(manager).clear()
        del present
        manager.genesis_last_bytes = required_bytes
        return stock(manager, required_bytes)

    @around(WorkspaceManager, "get_simultaneous")
    def get(stock: Callable[..., Any], manager: Any, *wanted: Any) -> Any:
        slot, remembered = manager._get_workspace_id(), _remembered(manager)
        key = slot, *((tuple(shape), dtype) for shape, dtype in wanted)
        if key not in remembered:
            views = stock(manager, *wanted)
            if len(remembered) >= MAX_REMEMBERED:
                remembered.clear()
            remembered[key] = manager.genesis_last_bytes, list(views)
            return views
        reach, views = remembered[key]
        if (retained := manager._retained[slot]) and reach > retained[1]:
            manager._retained[slot] = None
        engagement.count("P99")
        return list(views)


def why_inapplicable(loaded: LoadedModel) -> str | None:
    has_p38_scratch = "P38" in loaded.patch_ids and _layers.implementations(loaded)
    has_gdn_checkpoints = any(
        layer.get_cache_checkpoint_alignment() for layer in loaded.layers(GDN_LAYER)
    )
    if has_p38_scratch or has_gdn_checkpoints or loaded.kernels(MODULAR_KERNEL):
        return None
    reason = _layers.why_stock_kernel_is_unused(loaded)
    return reason and f"{reason}, and no experts use the shared workspace"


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
