"""The 4-bit copy of an output head, and the state that the kernels keep beside it.

Rows are centred, their columns equalised, and blocks of columns rotated, so that one scale per row
is enough. Nothing is clipped: a weight's error is uniform within one step, and so a logit's error
has a known standard deviation for any hidden state.
"""

import math
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from genesis_kernels.hadamard import hadamard

ROTATION_SIZE = 64
# Rows are padded to a multiple of this, which is the most that a kernel reads at once.
COLUMN_MULTIPLE = 256
# A code c stands for (c - MID_CODE) steps.
MID_CODE = 7.5
# Token t belongs to slice t % NUM_SLICES. Likely tokens have close ids, so this spreads them.
NUM_SLICES = 256
# How many weights are converted at once, which bounds the scratch memory of quantising.
CHUNK_WEIGHTS = 2**23
# How far a token that cannot be chosen is put below its bound. Not to -inf: vLLM's top-k guesses
# its cutoff from the finite logits, and searches the whole vocabulary when the guess is too high.
DEMOTION = 64.0

# The heat that a token loses per step, in nats, and the heat of a token that a request contains.
# `benchmarks/draft_acceptance.py` measures what drafts lose with these.
COOLING = 0.3
SEEN_HEAT = 1000 * COOLING
# Heats are compared to one part in this many of a nat. Ties go to the lower id.
HEAT_RESOLUTION = 64


def padded_size(hidden_size: int) -> int:
    return math.ceil(hidden_size / COLUMN_MULTIPLE) * COLUMN_MULTIPLE


def num_slices(num_tokens: int) -> int:
    return min(NUM_SLICES, num_tokens)


@dataclass(frozen=True)
class RoughHead:
    """A head's weights in 4 bits. Create one with `quantise`."""

    # [tokens, padded size / 2]. Low nibbles hold a row's first half, and high ones its second.
    codes: torch.Tensor
    # [tokens]
    steps: torch.Tensor
    # [hidden size], the mean of the rows.
    mean: torch.Tensor
    # [hidden size], what a hidden state is multiplied by before it is rotated.
    column_scales: torch.Tensor
    # [ROTATION_SIZE, ROTATION_SIZE]
    rotation: torch.Tensor

    @property
    def num_tokens(self) -> int:
        return len(self.codes)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in vars(self).values())

    def rotate(self, rows: torch.Tensor) -> torch.Tensor:
        """Returns float32 [..., hidden size] padded, and rotated in blocks."""
        padded = pad(rows, (0, 2 * self.codes.shape[1] - rows.shape[-1]))
        return (padded.unflatten(-1, (-1, ROTATION_SIZE)) @ self.rotation).flatten(-2)

    def fill(self, weight: torch.Tensor) -> None:
        """Quantises `weight` [tokens, hidden size] in place, so that CUDA graphs stay valid."""
        chunk_rows = max(CHUNK_WEIGHTS // weight.shape[1], 1)
        chunks = weight.split(chunk_rows)
        self.mean.copy_(sum(chunk.float().sum(0) for chunk in chunks) / len(weight))
        squares = sum((chunk.float() - self.mean).square().sum(0) for chunk in chunks)
        spread = torch.sqrt(squares / len(weight))
        # The signs keep a run of like columns from piling up in one rotated column.
        seeded = torch.Generator().manual_seed(0)
        signs = 2 * torch.randint(2, spread.shape, generator=seeded, device="cpu") - 1
        self.column_scales.copy_(spread.clamp(min=1e-12) * signs.to(spread.device))

        outputs = self.codes.split(chunk_rows), self.steps.split(chunk_rows)
        for chunk, codes, steps in zip(chunks, *outputs, strict=True):
            rotated = self.rotate((chunk.float() - self.mean) / self.column_scales)
            steps.copy_(rotated.abs().amax(1).clamp(min=1e-12) / MID_CODE)
            nibbles = (rotated / steps[:, None] + MID_CODE).round().clamp(0, 15).to(torch.uint8)
            low, high = nibbles.chunk(2, dim=1)
            codes.copy_(low | (high << 4))


def quantise(weight: torch.Tensor) -> RoughHead:
    """Returns the 4-bit copy of `weight` [tokens, hidden size], on its device."""
    num_tokens, hidden_size = weight.shape
    head = RoughHead(
        codes=weight.new_empty(num_tokens, padded_size(hidden_size) // 2, dtype=torch.uint8),
        steps=weight.new_empty(num_tokens, dtype=torch.float32),
        mean=weight.new_empty(hidden_size, dtype=torch.float32),
        column_scales=weight.new_empty(hidden_size, dtype=torch.float32),
        rotation=hadamard(ROTATION_SIZE).to(weight.device, torch.float32),
    )
    head.fill(weight)
    return head


class HotTokens:
    """The share of the vocabulary that a drafter scores: the hottest tokens of each slice.

    A token is as hot as the target recently rated it over its average token.
    """

    def __init__(self, num_tokens: int, share: float, device: torch.device) -> None:
        slices = num_slices(num_tokens)
        per_slice = max(round(share * num_tokens) // slices, 1)
        self.heat = torch.zeros(num_tokens, dtype=torch.float32, device=device)
        # [per slice, slices], at first the lowest ids. Every slice has that many tokens.
        self.ids = torch.arange(per_slice * slices, dtype=torch.int32, device=device).view(
            per_slice, slices
        )


class Doubts:
    """Counts the positions whose shortlist was widened, and the tokens that this added."""

    def __init__(self, max_rows: int, device: torch.device) -> None:
        self.counts = torch.zeros(2, dtype=torch.int64, device=device)
        # For each row the last call that widened it, so that a position is counted once.
        self.last_call = torch.zeros(max_rows, dtype=torch.int64, device=device)
        self.num_calls = 0
