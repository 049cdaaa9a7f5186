"""GDN prefill and the feed-forward activation on the 27B shape, ours beside stock's.

    python benchmarks/step_memory.py data/step-memory.json

Leave VLLM_TRITON_FORCE_FIRST_CONFIG unset, so that stock's GDN kernels tune themselves.
"""

import functools
import itertools
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from peak import peak_mib
from record import write_record

from genesis_kernels.swiglu import reference
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.overlay import tuned
from genesis_lab.patches.layers import _swiglu_op
from genesis_lab.patches.layers.gdn_prefill_grid import GdnPrefill
from genesis_lab.server import models, synthetic
from genesis_lab.studies.tuning.workers import checking, timing

MODEL = ModelShape(models.config(synthetic.SHAPE_27B))
ROUNDS = 7
TensorFunction = Callable[[torch.Tensor], torch.Tensor]


def compare(
    implementations: dict[str, Callable[[Any], Any]], inputs: list[Any], expected: Any
) -> dict[str, Any]:
    """Returns each implementation's median time, peak memory and errors against `expected`."""
    peaks = {
        name: peak_mib(functools.partial(run, inputs[0])) for name, run in implementations.items()
    }
    replays = [timing.GraphReplay(run, inputs) for run in implementations.values()]
    times = timing.time_interleaved(replays, ROUNDS)
    results = {}
    for name, replay, micros in zip(implementations, replays, times, strict=True):
        pairs = zip(checking.as_tensors(replay.output), checking.as_tensors(expected), strict=True)
        errors = [float(f"{checking.worst_row_error(*pair):.3g}") for pair in pairs]
        results[name] = {"us": statistics.median(micros), "peak_mib": peaks[name], "errors": errors}
    return results


def measure_gdn() -> Iterator[dict[str, Any]]:
    """Yields a result per step size. Its errors are of the output and of the final state."""
    (shape,) = GdnPrefill.shapes(MODEL)
    for rows in (4096, 16384, 2048, 8192):
        kernel = GdnPrefill(shape | {"rows": rows}, None, "cuda")
        settings = kernel.default() | tuned.settings(kernel.name, **shape, rows=1)
        implementations: dict[str, Callable[[Any], Any]] = {
            "stock": kernel.stock_rival().run,
            "ours": functools.partial(kernel.run, settings=settings),
        }
        inputs = timing.rotating_inputs(kernel.draw, kernel.bytes_read())
        results = compare(implementations, inputs, kernel.reference(kernel.tokens))
        yield {"work": "gdn", "rows": rows, "settings": settings} | results


def measure_feed_forward() -> Iterator[dict[str, Any]]:
    """Yields results for a whole layer in BF16, since the saving lies between its two matmuls."""
    from vllm import _custom_ops  # noqa: F401

    hidden = MODEL.size("hidden_size")
    width = MODEL.size("intermediate_size")
    up = torch.randn(hidden, 2 * width, device="cuda").bfloat16() * hidden**-0.5
    down = torch.randn(width, hidden, device="cuda").bfloat16() * width**-0.5
    _swiglu_op.enabled_patch_ids.update(("PN12", "PN25"))

    def stock_kernel(gate_up: torch.Tensor) -> torch.Tensor:
        out = gate_up.new_empty(len(gate_up), width)
        torch.ops._C.silu_and_mul(out, gate_up)
        return out

    def make_layer(activation: TensorFunction) -> TensorFunction:
        def forward(x: torch.Tensor) -> torch.Tensor:
            gate_up = x @ up
            return activation(gate_up) @ down

        return forward

    for mode, stock in (("eager", stock_kernel), ("compiled", reference.swiglu)):
        implementations = {
            "stock": make_layer(stock),
            "ours": make_layer(functools.partial(_swiglu_op.forward, stock)),
        }
        if mode == "compiled":
            implementations = {
                name: torch.compile(call, dynamic=True) for name, call in implementations.items()
            }
        for rows in (4128, 4):
            x = torch.randn(rows, hidden, device="cuda").bfloat16()
            expected = make_layer(reference.swiglu)(x)
            results = compare(implementations, [x], expected)
            yield {"work": f"feed-forward, {mode}", "rows": rows} | results


@torch.inference_mode()
def main(target: Path) -> None:
    tuned.load(os.environ)
    torch.manual_seed(0)
    results = []
    for result in itertools.chain(measure_gdn(), measure_feed_forward()):
        results.append(result)
        print(result)
        write_record(target, results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
