"""The parts that patches plug into our TurboQuant backend.

A patch's `install` registers its part on `installed`. The backend and the warm-up use whatever is
registered there, so a new attention patch needs no edit to either.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import torch
    from vllm.config import VllmConfig
    from vllm.v1.attention.backends.turboquant_attn import TurboQuantMetadata
    from vllm.v1.kv_cache_interface import AttentionSpec

    from genesis_kernels.attention.sparsity import Sparsity
    from genesis_kernels.turboquant.layout import SlotLayout
    from genesis_lab.patches.attention.turboquant._backend import AttentionImpl
    from genesis_lab.patches.attention.turboquant._warm_up import ScratchLayer


@dataclass(frozen=True)
class DecodePart:
    """Serves decode or verification steps. The backend counts each call for `patch_id`."""

    patch_id: str
    # Called in place of `_tuned_attention.attend`, with its arguments. None keeps that one.
    attend: Callable[..., torch.Tensor] | None = None


class PrefillPart(Protocol):
    """Serves prefills in place of stock, and counts its own engagement."""

    patch_id: str

    def reserve_workspace(
        self, vllm_config: VllmConfig, kv_cache_spec: AttentionSpec, layer_names: list[str]
    ) -> None:
        """Reserves its scratch before vLLM sizes the cache. Stock's reservation is dropped."""

    def forward(
        self,
        impl: AttentionImpl,
        *,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: TurboQuantMetadata,
        out: torch.Tensor,
        centroids: torch.Tensor,
    ) -> None:
        """Writes the attention of a batch of prefills to `out`."""

    def warm_up(self, layer: ScratchLayer) -> None:
        """Launches every variant of a kernel that `forward` can reach."""


@dataclass
class SparsityPart:
    """Lets decode or verification steps skip the values of negligible tiles."""

    patch_id: str
    create: Callable[[torch.device], Sparsity]
    sparsity: Sparsity | None = None


@dataclass
class Parts:
    """What the installed patches have registered. Each slot takes one patch's part."""

    decode: DecodePart | None = None
    verify: DecodePart | None = None
    prefill: PrefillPart | None = None
    decode_sparsity: SparsityPart | None = None
    verify_sparsity: SparsityPart | None = None
    # These let a patch count work that the backend does for it. The first are called after each
    # store, and the second before each launch of our attention kernel.
    store_callbacks: list[Callable[[SlotLayout, torch.device], None]] = field(default_factory=list)
    launch_callbacks: list[Callable[[], None]] = field(default_factory=list)

    def register_decode(self, part: DecodePart) -> None:
        _check_slot_is_free("decode", self.decode, part.patch_id)
        self.decode = part

    def register_verify(self, part: DecodePart) -> None:
        """Registers the part, which also makes vLLM batch verification with decode."""
        _check_slot_is_free("verification", self.verify, part.patch_id)
        self.verify = part

    def register_prefill(self, part: PrefillPart) -> None:
        _check_slot_is_free("prefill", self.prefill, part.patch_id)
        self.prefill = part

    def register_decode_sparsity(self, part: SparsityPart) -> None:
        _check_slot_is_free("sparse decode", self.decode_sparsity, part.patch_id)
        self.decode_sparsity = part

    def register_verify_sparsity(self, part: SparsityPart) -> None:
        _check_slot_is_free("sparse verification", self.verify_sparsity, part.patch_id)
        self.verify_sparsity = part

    def decode_part(self, max_query_len: int) -> DecodePart:
        """Returns the part for a step with so many query tokens per request.

        If only one of the decode and verification parts is registered, it serves every step.
        """
        preferred = self.verify if max_query_len > 1 else self.decode
        part = preferred or self.verify or self.decode
        if part is None:
            raise RuntimeError("no patch gave the TurboQuant backend a decode part, such as P40's")
        return part

    def allocate_sparsity(self, device: torch.device) -> None:
        """Creates each sparsity part's rule and counters, once.

        Call it while the model is built: memory allocated in a capture would belong to the graph.
        """
        for part in (self.decode_sparsity, self.verify_sparsity):
            if part is not None and part.sparsity is None:
                part.sparsity = part.create(device)

    def sparsity(self, max_query_len: int) -> Sparsity | None:
        """Returns the rule for a step with so many query tokens per request, if there is one."""
        part = self.verify_sparsity if max_query_len > 1 else self.decode_sparsity
        return None if part is None else part.sparsity


def _check_slot_is_free(
    slot: str, current: DecodePart | PrefillPart | SparsityPart | None, patch_id: str
) -> None:
    if current is not None and current.patch_id != patch_id:
        raise RuntimeError(
            f"{patch_id} and {current.patch_id} both replace TurboQuant's {slot}. "
            "Switch one of them off."
        )


installed = Parts()
