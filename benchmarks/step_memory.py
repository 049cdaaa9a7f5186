"""GDN prefill and the feed-forward activation on the 27B shape, ours beside stock's.

    python benchmarks/step_memory.py data/step-memory.json

Leave VLLM_TRITON_FORCE_FIRST_CONFIG unset, so that stock's GDN kernels tune themselves.
"""

import functools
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


def compared(calls: dict[str, Callable[[Any], Any]], inputs: list[Any], right: Any) -> Any:
    peaks = {name: peak_mib(functools.partial(call, inputs[0])) for name, call in calls.items()}
    replays = [timing.Replay(call, inputs) for call in calls.values()]
    times = timing.interleaved(replays, ROUNDS)
    found = {}
    for name, replay, own in zip(calls, replays, times, strict=True):
        pairs = zip(checking.tensors(replay.output), checking.tensors(right), strict=True)
        errors = [float(f"{checking.worst_row_error(*pair):.3g}") for pair in pairs]
        found[name] = {"us": statistics.median(own), "peak_mib": peaks[name], "errors": errors}
    return found


def gdn() -> Iterator[dict[str, Any]]:
    """Errors are of the output and of the final state."""
    (sizes,) = GdnPrefill.shapes(MODEL)
    for rows in (4096, 16384, 2048, 8192):
        work = GdnPrefill(sizes | {"rows": rows}, None, "cuda")
        settings = work.default() | tuned.settings(work.name, **sizes, rows=1)
        ours = functools.partial(work.run, settings=settings)
        calls: dict[str, Any] = {"stock": work.stock().run, "ours": ours}
        inputs = timing.rotation(work.draw, work.bytes_read())
        results = compared(calls, inputs, work.reference(None))
        yield {"work": "gdn", "rows": rows, "settings": settings} | results


def feed_forward() -> Iterator[dict[str, Any]]:
    """A whole layer in BF16, since the saving lies between its two products."""
    from vllm import _custom_ops  # noqa: F401

    hidden, width = MODEL.size("hidden_size"), MODEL.size("intermediate_size")
    up = torch.randn(hidden, 2 * width, device="cuda").bfloat16() * hidden**-0.5
    down = torch.randn(width, hidden, device="cuda").bfloat16() * width**-0.5
    _swiglu_op.enabled.update(("PN12", "PN25"))

    def stocks_kernel(gate_up: torch.Tensor) -> torch.Tensor:
        out = gate_up.new_empty(len(gate_up), width)
        torch.ops._C.silu_and_mul(out, gate_up)
        return out

    def layer(activation: Any) -> Callable[[Any], Any]:
        def forward(x: torch.Tensor) -> torch.Tensor:
            gate_up = x @ up
            return activation(gate_up) @ down

        return forward

    for mode, stock in (("eager", stocks_kernel), ("compiled", reference.swiglu)):
        calls = {"stock": layer(stock), "ours": layer(functools.partial(_swiglu_op.forward, stock))}
        if mode == "compiled":
            calls = {name: torch.compile(call, dynamic=True) for name, call in calls.items()}
        for rows in (4128, 4):
            x = torch.randn(rows, hidden, device="cuda").bfloat16()
            right = layer(reference.swiglu)(x)
            yield {"work": f"feed-forward, {mode}", "rows": rows} | compared(calls, [x], right)


@torch.inference_mode()
def main(target: Path) -> None:
    tuned.load(os.environ)
    torch.manual_seed(0)
    results = []
    for result in (result for each in (gdn, feed_forward) for result in each()):
        results.append(result)
        print(result)
        write_record(target, results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
