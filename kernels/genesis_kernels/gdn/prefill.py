"""GDN prefill in two launches. No chunk's state is ever written to memory."""

from dataclasses import dataclass

import torch

from genesis_kernels.gdn import programs

HEAD_SIZES = (32, 64, 128)


@dataclass(frozen=True)
class LaunchConfig:
    """The default is the winner of `data/tune-gdn`."""

    chunk_tokens: int = 32
    # Of a head's state, which one program keeps.
    state_rows: int = 64
    warps: int = 4
    stages: int = 2


def prefill(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    log_decay: torch.Tensor,
    beta: torch.Tensor,
    starts: torch.Tensor,
    initial_state: torch.Tensor | None,
    *,
    scale: float,
    checkpoint: tuple[torch.Tensor, torch.Tensor] | None = None,
    launch: LaunchConfig = LaunchConfig(),
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output, shaped as `value`, and each sequence's final state in float32.

    query, key: [tokens, key_heads, key_size], of unit length
    value: [tokens, heads, value_size]
    log_decay, beta: [tokens, heads]; a log decay is never positive
    starts: [sequences + 1], the first token of each sequence
    initial_state: [sequences, heads, value_size, key_size]
    checkpoint: a buffer shaped as the states, and for each sequence the number of tokens after
        which to copy its state there. That happens only between two of its chunks.
    """
    (tokens, key_heads, key_size), (_, heads, value_size) = key.shape, value.shape
    sequences, chunk = len(starts) - 1, launch.chunk_tokens
    states = sequences, heads, value_size, key_size
    saved, saved_at = checkpoint or (None, None)
    assert key_size in HEAD_SIZES and value_size in HEAD_SIZES and heads % key_heads == 0
    assert query.shape == key.shape and log_decay.shape == beta.shape == (tokens, heads)
    assert all(x is None or x.shape == states for x in (initial_state, saved))
    given = query, key, value, log_decay, beta, starts, initial_state, saved, saved_at
    assert all(x is None or x.is_contiguous() for x in given)

    slots, rows = tokens // chunk + sequences, min(launch.state_rows, value_size)
    matrices = key.new_empty(slots, heads, 2, chunk, chunk)
    sums = key.new_empty(slots, heads, chunk, dtype=torch.float32)
    out, final_state = torch.empty_like(value), key.new_empty(states, dtype=torch.float32)
    sizes = {"KEY_HEADS": key_heads, "HEADS": heads, "K": key_size, "CHUNK": chunk}
    programs.prepare_chunk[(slots * heads,)](
        *(query, key, log_decay, beta, starts, matrices, sums, sequences),
        **sizes,
        num_warps=chunk // 16,
        num_stages=1,
        maxnreg=255,
    )
    programs.sweep[value_size // rows, heads, sequences](
        *(query, key, value, starts, matrices, sums, initial_state, out, final_state),
        *(saved, saved_at, scale),
        **sizes,
        V=value_size,
        ROWS=rows,
        STAGES=launch.stages,
        num_warps=launch.warps,
        num_stages=launch.stages,
        maxnreg=255,
    )
    return out, final_state
