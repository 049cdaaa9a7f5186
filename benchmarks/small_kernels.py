"""The kernels of GL9 to GL12 beside stock's, at Qwen3.6's shapes and on random inputs.

python benchmarks/small_kernels.py data/small-kernels.json
"""

import functools
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from record import write_record
from vllm.model_executor.layers.mamba.ops.causal_conv1d import causal_conv1d_update
from vllm.models.qwen3_5.nvidia.ops.fused_norm_quant import gemma_add_rms_norm
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

from genesis_kernels.gdn.convolution import convolve_drafts_
from genesis_kernels.narrow import product
from genesis_kernels.norm.residual import add_rms_norm
from genesis_kernels.top_k import tournament
from genesis_lab.studies.tuning.workers import timing

NUM_TOKENS = 248320
HIDDEN_SIZE = 5120
CONVOLUTION_CHANNELS = 10240
CONVOLUTION_WIDTH = 4
# Outputs and inputs.
NARROW_LAYERS = {"27B's GDN gates": (96, HIDDEN_SIZE), "35B's router": (256, 2048)}
Call = Callable[[Any], object]


def random_bfloat16(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16) / 8


def compare(stock: Call, ours: Call, inputs: Sequence[Any]) -> dict[str, float]:
    """Returns the median microseconds of each call."""

    def run(call: Call, argument: Any) -> tuple[()]:
        call(argument)
        return ()

    replays = [timing.GraphReplay(functools.partial(run, call), inputs) for call in (stock, ours)]
    stock_us, ours_us = map(statistics.median, timing.time_interleaved(replays, rounds=9))
    return {"stock_us": stock_us, "ours_us": ours_us}


def time_product(num_rows: int, num_outputs: int, num_inputs: int) -> dict[str, float]:
    x = random_bfloat16(num_rows, num_inputs)
    draw = functools.partial(random_bfloat16, num_outputs, num_inputs)
    return compare(
        functools.partial(torch.nn.functional.linear, x),
        functools.partial(product.linear, x),
        timing.rotating_inputs(draw, 2 * num_outputs * num_inputs),
    )


def time_convolution(num_rows: int) -> dict[str, float]:
    x = random_bfloat16(num_rows, CONVOLUTION_CHANNELS)
    one = torch.ones(1, dtype=torch.int32, device="cuda")
    query_start_loc = one.new_tensor([0, num_rows])

    def draw() -> tuple[torch.Tensor, torch.Tensor]:
        states = random_bfloat16(2, num_rows + CONVOLUTION_WIDTH - 2, CONVOLUTION_CHANNELS)
        return states.transpose(1, 2), random_bfloat16(CONVOLUTION_CHANNELS, CONVOLUTION_WIDTH)

    def stock(layer: tuple[torch.Tensor, torch.Tensor]) -> None:
        states, weight = layer
        causal_conv1d_update(x, states, weight, None, "silu", one, one, query_start_loc, num_rows)

    def ours(layer: tuple[torch.Tensor, torch.Tensor]) -> None:
        states, weight = layer
        convolve_drafts_(x, states, weight, one, one, query_start_loc, num_rows)

    return compare(stock, ours, timing.rotating_inputs(draw, x.nbytes))


def time_norm(num_rows: int) -> dict[str, float]:
    """As in a step, the rows are in L2 and each layer has another weight."""
    x, residual = random_bfloat16(2, num_rows, HIDDEN_SIZE)
    return compare(
        functools.partial(gemma_add_rms_norm, x, residual, eps=1e-6),
        functools.partial(add_rms_norm, x, residual, eps=1e-6),
        list(random_bfloat16(128, HIDDEN_SIZE)),
    )


def time_cut(num_rows: int, k: int) -> dict[str, float]:
    """Both sides also copy the logits, which a cut would spoil for the next call."""
    top_k = torch.full((num_rows,), k, dtype=torch.int32, device="cuda")
    top_p = torch.full((num_rows,), 0.95, device="cuda")
    return compare(
        lambda logits: apply_top_k_top_p(logits.clone(), top_k, top_p, has_topp_only_rows=False),
        lambda logits: tournament.cut_(logits.clone(), top_k, top_p, k),
        [32 * random_bfloat16(num_rows, NUM_TOKENS).float()],
    )


def time_candidates(num_rows: int, k: int) -> dict[str, float]:
    return compare(
        lambda logits: logits.topk(k),
        lambda logits: tournament.best_tokens(logits, k),
        [random_bfloat16(num_rows, NUM_TOKENS)],
    )


def measure(num_rows: int) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Yields the id of a patch, its work and the times."""
    for name, shape in NARROW_LAYERS.items():
        yield "GL9", f"The {name}", time_product(num_rows, *shape)
    # The fused GDN kernel after it takes no longer block.
    if num_rows <= 16:
        yield "GL10", "The 27B's convolution", time_convolution(num_rows)
    for k in (20, tournament.MAX_K):
        yield "GL11", f"Top {k} and top-p", time_cut(num_rows, k)
    yield "GL11", "DFlash2's 16 candidates", time_candidates(num_rows, 16)
    yield "GL12", "The 27B's norm", time_norm(num_rows)


def main(target: Path) -> None:
    torch.manual_seed(0)
    results = [
        {"patch": patch_id, "work": work, "rows": num_rows} | times
        for num_rows in (4, 8, 16, 32, 64)
        for patch_id, work, times in measure(num_rows)
    ]
    write_record(target, results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
