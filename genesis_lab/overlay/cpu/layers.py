"""The two kernels that DFlash's drafter calls directly, in plain torch."""

import torch


def rms_norm(out: torch.Tensor, rows: torch.Tensor, weight: torch.Tensor, epsilon: float) -> None:
    """Writes the norm of `rows`. A weight of two axes has a row for each index of the first."""
    if weight.dim() == 2:
        weight = weight.view(len(weight), *[1] * (rows.dim() - 2), -1)
    normed = torch.nn.functional.rms_norm(rows.float(), rows.shape[-1:], eps=epsilon)
    out.copy_(normed * weight)


def rotary_embedding(
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None,
    head_size: int,
    cos_sin_cache: torch.Tensor,
    is_neox: bool,
) -> None:
    """Rotates the query, and the key if there is one, in place."""
    from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

    rotary_size = cos_sin_cache.shape[-1]
    rotated = RotaryEmbedding.forward_static(
        positions, query, key, head_size, rotary_size, cos_sin_cache, is_neox
    )
    for target, result in zip((query, key), rotated, strict=True):
        if target is not None:
            target.copy_(result)


def install() -> None:
    """Puts these functions in the place of vLLM's own."""
    from vllm import _custom_ops

    _custom_ops.rms_norm = rms_norm
    _custom_ops.rotary_embedding = rotary_embedding
