"""Interpreted on a CPU, compiled on a GPU."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from genesis_kernels.gdn import reference
from genesis_kernels.gdn.prefill import LaunchConfig, prefill
from genesis_kernels.gdn.samples import random_tokens
from genesis_lab.studies.tuning.workers.checking import poisoned_allocations, worst_row_error

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE, TOLERANCE = (torch.bfloat16, 3e-2) if DEVICE == "cuda" else (torch.float16, 4e-3)
SCALE = 0.125


def batch(lengths, sizes=(1, 2, 32, 64), **options):
    torch.manual_seed(0)
    tokens = random_tokens(sum(lengths), *sizes, dtype=DTYPE, device=DEVICE, **options)
    starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=DEVICE)
    return [*tokens, starts, torch.randn(len(lengths), sizes[1], sizes[3], sizes[2], device=DEVICE)]


def error(inputs, **options):
    with poisoned_allocations():
        ours = prefill(*inputs, scale=SCALE, **options)
    return worst_row_error(ours, reference.prefill(*inputs, scale=SCALE))


@pytest.mark.parametrize(
    "launch",
    [
        LaunchConfig(),
        LaunchConfig(16, 16, 1, 1),
        LaunchConfig(64, 32, 2, 2),
        LaunchConfig(64, 128, 8, 2),
    ],
    ids=str,
)
def test_output_and_final_state_at_the_27bs_head_size(launch):
    assert error(batch([150, 64], sizes=(2, 6, 128, 128)), launch=launch) < TOLERANCE


@settings(max_examples=12)
@given(st.lists(st.sampled_from([0, 1, 31, 32, 33, 64, 97]), min_size=1, max_size=4).filter(any))
def test_sequences_of_mixed_lengths(lengths):
    assert error(batch(lengths)) < TOLERANCE


def test_more_sequences_than_one_search_takes():
    assert error(batch([1] * 129 + [35], sizes=(1, 1, 32, 32))) < TOLERANCE


def test_without_an_initial_state():
    assert error([*batch([70])[:-1], None]) < TOLERANCE


@pytest.mark.parametrize("beta", [0.05, 0.5, 1.0])
def test_keys_that_are_nearly_all_the_same_and_never_decay(beta):
    """A power series for the inverse would overflow here."""
    inputs = batch([128], likeness=5)
    inputs[3].zero_()
    inputs[4].fill_(beta)
    assert error(inputs, launch=LaunchConfig(chunk_tokens=64)) < 2 * TOLERANCE


def test_a_decay_that_forgets_everything_at_once():
    inputs = batch([70])
    inputs[3][::7] = -200
    assert error(inputs) < TOLERANCE


def test_checkpoints_are_the_states_part_of_the_way():
    inputs = batch([150, 70, 64])
    saved = torch.full_like(inputs[-1], 7)
    at = torch.tensor([128, 0, 64], dtype=torch.int32, device=DEVICE)
    assert error(inputs, checkpoint=(saved, at)) < TOLERANCE
    opening = [x[:128] for x in inputs[:5]] + [torch.tensor([0, 128]), inputs[-1][:1]]
    assert worst_row_error(saved[:1], reference.prefill(*opening, scale=SCALE)[1]) < TOLERANCE
    assert (saved[1:] == 7).all()
