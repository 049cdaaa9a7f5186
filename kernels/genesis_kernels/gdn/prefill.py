"""GDN prefill in two launches. No chunk's state is ever written to memory."""

from dataclasses import dataclass

import torch

from genesis_kernels.gdn import programs

HEAD_SIZES = (32, 64, 128)


@dataclass(frozen=True)
class LaunchConfig:
    """The kernel's launch settings. The defaults won the tuning run in `data/tune-gdn`."""

    chunk_tokens: int = 32
    # The rows of a head's state that one program keeps in registers.
    state_rows: int = 64
    warps: int = 4
    stages: int = 2


def prefill(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    log_decay: torch.Tensor,
    beta: torch.Tensor,
    cu_seqlens: torch.Tensor,
    initial_state: torch.Tensor | None,
    *,
    scale: float,
    checkpoint: tuple[torch.Tensor, torch.Tensor] | None = None,
    launch: LaunchConfig = LaunchConfig(),
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the output, shaped as `value`, and each sequence's final state in float32.

    query, key: [tokens, key_heads, key_size], L2-normalised
    value: [tokens, heads, value_size]
    log_decay, beta: [tokens, heads]; a log decay is never positive
    cu_seqlens: [sequences + 1], the first token of each sequence
    initial_state: [sequences, heads, value_size, key_size]
    checkpoint: a buffer shaped as the states, and for each sequence the number of tokens after
        which to copy its state there. That happens only between two of its chunks.
    """
    num_tokens, key_heads, key_size = key.shape
    _, heads, value_size = value.shape
    num_seqs = len(cu_seqlens) - 1
    chunk_size = launch.chunk_tokens
    state_shape = (num_seqs, heads, value_size, key_size)
    checkpoint_state, checkpoint_offsets = checkpoint or (None, None)

    assert key_size in HEAD_SIZES and value_size in HEAD_SIZES and heads % key_heads == 0
    assert query.shape == key.shape and log_decay.shape == beta.shape == (num_tokens, heads)
    for state in (initial_state, checkpoint_state):
        assert state is None or (state.shape == state_shape and state.is_contiguous())
    for tensor in (query, key, value, log_decay, beta, cu_seqlens, checkpoint_offsets):
        assert tensor is None or tensor.is_contiguous()

    num_slots = num_tokens // chunk_size + num_seqs
    block_v = min(launch.state_rows, value_size)
    matrices = key.new_empty(num_slots, heads, 2, chunk_size, chunk_size)
    cum_decay = key.new_empty(num_slots, heads, chunk_size, dtype=torch.float32)
    out = torch.empty_like(value)
    final_state = key.new_empty(state_shape, dtype=torch.float32)
    programs.prepare_chunk[(num_slots * heads,)](
        query,
        key,
        log_decay,
        beta,
        cu_seqlens,
        matrices,
        cum_decay,
        num_seqs,
        KEY_HEADS=key_heads,
        HEADS=heads,
        K=key_size,
        CHUNK=chunk_size,
        num_warps=chunk_size // 16,
        num_stages=1,
        maxnreg=255,
    )
    programs.sweep[value_size // block_v, heads, num_seqs](
        query,
        key,
        value,
        cu_seqlens,
        matrices,
        cum_decay,
        initial_state,
        out,
        final_state,
        checkpoint_state,
        checkpoint_offsets,
        scale,
        KEY_HEADS=key_heads,
        HEADS=heads,
        K=key_size,
        V=value_size,
        CHUNK=chunk_size,
        BLOCK_V=block_v,
        STAGES=launch.stages,
        num_warps=launch.warps,
        num_stages=launch.stages,
        maxnreg=255,
    )
    return out, final_state
