"""The GDN prefill kernel against its reference: interpreted on a CPU, compiled on a GPU."""

import itertools
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from genesis_kernels.gdn import reference
from genesis_kernels.gdn.prefill import LaunchConfig, prefill
from genesis_kernels.gdn.samples import TokenInputs, random_tokens
from genesis_lab.studies.tuning.workers.checking import poisoned_allocations, worst_row_error

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16
TOLERANCE = 3e-2 if DEVICE == "cuda" else 4e-3
SCALE = 0.125


class Batch(NamedTuple):
    tokens: TokenInputs
    cu_seqlens: torch.Tensor
    initial_state: torch.Tensor | None


def random_batch(
    seq_lens: list[int],
    key_heads: int = 1,
    heads: int = 2,
    key_size: int = 32,
    value_size: int = 64,
    key_similarity: float = 0.5,
) -> Batch:
    torch.manual_seed(0)
    tokens = random_tokens(
        sum(seq_lens),
        key_heads,
        heads,
        key_size,
        value_size,
        dtype=DTYPE,
        device=DEVICE,
        key_similarity=key_similarity,
    )
    offsets = [0, *itertools.accumulate(seq_lens)]
    cu_seqlens = torch.tensor(offsets, dtype=torch.int32, device=DEVICE)
    initial_state = torch.randn(len(seq_lens), heads, value_size, key_size, device=DEVICE)
    return Batch(tokens, cu_seqlens, initial_state)


def run_reference(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    return reference.prefill(*batch.tokens, batch.cu_seqlens, batch.initial_state, scale=SCALE)


def kernel_error(batch: Batch, **options) -> float:
    """Returns the largest relative error of any row of the output or the final state."""
    with poisoned_allocations():
        actual = prefill(
            *batch.tokens, batch.cu_seqlens, batch.initial_state, scale=SCALE, **options
        )
    return worst_row_error(actual, run_reference(batch))


@pytest.mark.parametrize(
    "launch",
    [
        LaunchConfig(),
        LaunchConfig(chunk_tokens=16, state_rows=16, warps=1, stages=1),
        LaunchConfig(chunk_tokens=64, state_rows=32, warps=2, stages=2),
        LaunchConfig(chunk_tokens=64, state_rows=128, warps=8, stages=2),
    ],
    ids=str,
)
def test_output_and_final_state_at_the_27b_head_size(launch):
    batch = random_batch([150, 64], key_heads=2, heads=6, key_size=128, value_size=128)
    assert kernel_error(batch, launch=launch) < TOLERANCE


@settings(max_examples=12)
@given(st.lists(st.sampled_from([0, 1, 31, 32, 33, 64, 97]), min_size=1, max_size=4).filter(any))
def test_sequences_of_mixed_lengths(seq_lens):
    assert kernel_error(random_batch(seq_lens)) < TOLERANCE


def test_more_sequences_than_one_block_of_the_sequence_search():
    assert kernel_error(random_batch([1] * 129 + [35], heads=1, value_size=32)) < TOLERANCE


def test_without_an_initial_state():
    assert kernel_error(random_batch([70])._replace(initial_state=None)) < TOLERANCE


@pytest.mark.parametrize("beta", [0.05, 0.5, 1.0])
def test_nearly_identical_keys_without_decay(beta):
    """A power series for the inverse would overflow here."""
    batch = random_batch([128], key_similarity=5)
    batch.tokens.log_decay.zero_()
    batch.tokens.beta.fill_(beta)
    assert kernel_error(batch, launch=LaunchConfig(chunk_tokens=64)) < 2 * TOLERANCE


def test_a_decay_that_erases_the_state_in_one_token():
    batch = random_batch([70])
    batch.tokens.log_decay[::7] = -200
    assert kernel_error(batch) < TOLERANCE


def test_a_checkpoint_is_the_state_at_an_offset_inside_the_sequence():
    untouched = 7
    batch = random_batch([150, 70, 64])
    checkpoint_state = torch.full_like(batch.initial_state, untouched)
    offsets = torch.tensor([128, 0, 64], dtype=torch.int32, device=DEVICE)
    assert kernel_error(batch, checkpoint=(checkpoint_state, offsets)) < TOLERANCE

    prefix_tokens = TokenInputs(*(tensor[:128] for tensor in batch.tokens))
    prefix = Batch(prefix_tokens, torch.tensor([0, 128]), batch.initial_state[:1])
    _, state_after_prefix = run_reference(prefix)
    assert worst_row_error(checkpoint_state[:1], state_after_prefix) < TOLERANCE
    assert (checkpoint_state[1:] == untouched).all()
