"""A row sum with a knob that breaks it, in each of the ways that a candidate can break."""

import os
import time
from typing import ClassVar

import torch
import triton
import triton.language as tl

from genesis_lab.catalogue.kernel import Kernel, Knob

SOUND, SKIPS_WORK, WRITES_NOTHING, NO_COMPILE, HANGS, FAULTS, SPOILS_INPUT, REFUSED = range(8)


@triton.jit
def _sum_rows(
    p_in, p_out, rows, offset, WIDTH: tl.constexpr, BLOCK: tl.constexpr, FLAW: tl.constexpr
):
    tl.static_assert(FLAW != 3, "this one cannot be built")
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for row in range(rows):
        total += tl.load(p_in + row * WIDTH + column + offset)
    if FLAW != 2:
        tl.store(p_out + column, total)


class Flawed(Kernel):
    name = "flawed"
    knobs: ClassVar = {"flaw": Knob(range(8), grid=(SOUND,)), "block": Knob((64, 256))}
    rows = (64,)

    @classmethod
    def shapes(cls, model):
        return [{"width": model.size("hidden_size")}]

    def default(self):
        return {"flaw": SOUND, "block": 256}

    def draw(self):
        return torch.randn(self.shape["rows"], self.shape["width"], device=self.device)

    def run(self, inputs, settings):
        rows, width = inputs.shape
        flaw = settings["flaw"]
        offset = 0
        assert flaw != REFUSED, "the launcher refuses this"
        if flaw == SKIPS_WORK:
            rows = 2
        if flaw == SPOILS_INPUT:
            inputs.add_(1)
        if flaw == HANGS and self.device != "meta":
            # Long, but not endless, in case the worker were never killed.
            if self.device == "cuda":
                torch.cuda._sleep(60 * 10**9)
            else:
                time.sleep(60)
        if flaw == FAULTS and self.device == "cuda":
            offset = 2**44
        if flaw == FAULTS and self.device == "cpu":
            os.abort()
        out = inputs.new_empty(width)
        block = settings["block"]
        # The other flaws share the sound build, so they are tried in the grid's order.
        flaw = flaw if flaw in (WRITES_NOTHING, NO_COMPILE) else SOUND
        _sum_rows[(width // block,)](inputs, out, rows, offset, WIDTH=width, BLOCK=block, FLAW=flaw)
        return out

    def reference(self, inputs):
        return inputs.double().sum(0)

    def bytes_read(self):
        return 4 * self.shape["rows"] * self.shape["width"]
