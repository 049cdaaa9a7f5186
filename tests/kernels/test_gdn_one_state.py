"""Verifying a block and committing its accepted tokens, against the rule token by token."""

import math

import pytest
import torch

from genesis_kernels.gdn import reference
from genesis_kernels.gdn.commit import Boundaries, Committer
from genesis_kernels.gdn.pages import Pages, note_dtypes, note_shapes
from genesis_kernels.gdn.verify import GatedNorm, Gates, verify

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16
KEY_HEADS, VALUE_HEADS = 2, 4
NUM_PAGES = 5


def integers(*values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def draw_pages(size, state_dtype=torch.float32):
    """Returns views of padded pages, as vLLM binds them. The notes start as NaN."""
    state_shape = (VALUE_HEADS, size, size)
    shapes = (state_shape, *note_shapes(KEY_HEADS, state_shape, 16))
    dtypes = (state_dtype, *note_dtypes(DTYPE))
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, dtypes, strict=True)]
    raw = torch.full((NUM_PAGES, sum(sizes) + 64), 255, dtype=torch.uint8, device=DEVICE)
    parts = zip(raw.split([*sizes, 64], dim=1), shapes, dtypes, strict=False)
    pages = Pages(*(part.view(dtype).view(-1, *shape) for part, shape, dtype in parts))
    pages.states.normal_(0, 0.3)
    return pages


class Step:
    """One layer's inputs for blocks of these lengths, as columns of wider projections."""

    def __init__(self, lengths, size, activation=None, repeats=False):
        self.query_start_loc = integers(0, *lengths).cumsum(0).int()
        widths = [KEY_HEADS * size] * 2 + [VALUE_HEADS * size] * 2
        projection = torch.randn(sum(lengths), sum(widths), device=DEVICE).to(DTYPE)
        *self.qkv, gate = projection.split(widths, dim=1)
        b, a = torch.randn(sum(lengths), 2 * VALUE_HEADS, device=DEVICE).to(DTYPE).chunk(2, 1)
        if repeats:
            self.qkv[1].copy_(self.qkv[1][:1].clone())
            b.fill_(8)
        A_log = torch.linspace(-9, 3, VALUE_HEADS, device=DEVICE)
        self.gates = Gates(a, b, A_log, torch.ones_like(A_log).to(DTYPE))
        weight = torch.rand(size, device=DEVICE).to(DTYPE)
        gate = gate.unflatten(1, (VALUE_HEADS, size))
        self.norm = activation and GatedNorm(gate, weight, 1e-6, activation)
        self.out = torch.zeros_like(gate, memory_format=torch.contiguous_format)

    def run(self, pages, page_indices):
        arguments = self.gates, pages, page_indices, self.query_start_loc, self.out, self.norm
        verify(*self.qkv, *arguments)

    def expected(self, row, state):
        """Returns a request's rows, their outputs, and the state after each of them."""
        rows = slice(*self.query_start_loc[row : row + 2].tolist())
        gates = self.gates._replace(a=self.gates.a[rows], b=self.gates.b[rows])
        norm = self.norm and self.norm._replace(gate=self.norm.gate[rows])
        qkv = (part[rows].contiguous() for part in self.qkv)
        return rows, *reference.verify(*qkv, gates, state, norm)


def assert_close(actual, expected, share):
    assert (actual - expected).abs().max() <= share * expected.abs().max()


@pytest.mark.parametrize("activation", [None, "silu", "sigmoid"])
@pytest.mark.parametrize("size", [32, 128])
@pytest.mark.parametrize("repeats", [False, True], ids=["varied keys", "one key"])
def test_a_block_gives_the_rules_outputs_and_leaves_the_state(size, activation, repeats):
    torch.manual_seed(0)
    pages = draw_pages(size)
    before = pages.states.clone()
    # The last two are a padded request and an empty one.
    step = Step([16, 1, 5, 2, 0], size, activation, repeats)
    page_indices = integers([3, 9], [1, 9], [4, 9], [0, 9], [2, 9])[:, 0]
    step.run(pages, page_indices)
    for row in range(3):
        rows, expected, _ = step.expected(row, before[page_indices[row]])
        assert_close(step.out[rows], expected, torch.finfo(DTYPE).eps)
    assert torch.equal(pages.states, before)
    assert pages.log_decays[[0, 2]].isnan().all() and not step.out[-2:].any()


@pytest.mark.parametrize("accepted", [(16, 4), (7, 2), (1, 0)], ids=["all", "some", "none"])
@pytest.mark.parametrize(("state_dtype", "error"), [(torch.float32, 5e-5), (torch.float16, 1e-3)])
def test_a_commit_gives_each_layer_the_state_after_the_accepted_tokens(
    accepted, state_dtype, error
):
    torch.manual_seed(0)
    # By layer, the page of each of three request slots.
    tables = [integers([1], [2], [3]), integers([4], [3], [2])]
    layers = [draw_pages(64, state_dtype) for _ in tables]
    requests = integers(2, 0, 1).long()
    expected = [pages.states.double() for pages in layers]
    for pages, table, states in zip(layers, tables, expected, strict=True):
        step = Step([16, 4], 64)
        page_indices = table[requests[:2], 0]
        step.run(pages, page_indices)
        for row, page in enumerate(page_indices):
            states[page] = step.expected(row, states[page])[2][max(accepted[row], 1) - 1]

    # The third row was prefilled, and has no notes.
    was_verified = torch.tensor([True, True, False], device=DEVICE)
    Committer(list(zip(layers, tables, strict=True)))(
        requests, was_verified, integers(*accepted, 1)
    )
    for pages, states in zip(layers, expected, strict=True):
        assert_close(pages.states, states, error)


@pytest.mark.parametrize(
    ("computed", "accepted", "saved_after"),
    [(95, 4, None), (95, 5, 5), (95, 12, 5), (99, 1, 1), (100, 3, None), (84, 16, None)],
)
def test_a_completed_block_keeps_the_state_at_its_end(computed, accepted, saved_after):
    torch.manual_seed(0)
    pages, table, step = draw_pages(32), integers([3, 1]), Step([16], 32)
    column = (computed + 15) // 100
    step.run(pages, table[:, column])
    expected = pages.states.double()
    states = step.expected(0, expected[table[0, column]])[2]
    expected[table[0, column]] = states[accepted - 1]
    if saved_after:
        expected[3] = states[saved_after - 1]
    boundaries = Boundaries(100, integers(column), integers(computed + accepted))
    Committer([(pages, table)])(integers(0), integers(1).bool(), integers(accepted), boundaries)
    assert_close(pages.states, expected, 5e-5)
