"""GL7's products, with all their preparation, beside Marlin and Humming's plain INT8.

    python benchmarks/int8_products.py data/int8-products.json

On a newer GPU, Triton and Humming still emit an RTX 3090's instructions. Inputs are random.
"""

import functools
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from record import write_record

from genesis_kernels.int8 import ops
from genesis_lab.catalogue.kernel import Shape
from genesis_lab.patches.layers.int8._work import GROUP_SIZE
from genesis_lab.patches.layers.int8.product_grid import Int8Product
from genesis_lab.studies.tuning.workers import checking, timing

ROWS = 4128
EXPERTS = {"experts": 256, "used": 8}
LARGEST_OF_27B = {
    "27B, gate and up": {"outputs": 34816, "inputs": 5120},
    "27B, down": {"outputs": 5120, "inputs": 17408},
    "27B, GDN in": {"outputs": 16384, "inputs": 5120},
}
OTHERS = {
    "Gemma, gate and up": {"outputs": 43008, "inputs": 5376},
    "Gemma, down": {"outputs": 5376, "inputs": 21504},
    "35B, GDN in": {"outputs": 12288, "inputs": 2048},
    "35B, experts' gate and up": {"outputs": 1024, "inputs": 2048} | EXPERTS,
    "35B, experts' down": {"outputs": 2048, "inputs": 512} | EXPERTS,
}


def emit_ampere_code() -> None:
    from humming.device import DeviceInfo
    from humming.jit.runtime import KernelRuntime

    major, minor = torch.cuda.get_device_capability()
    os.environ["TRITON_OVERRIDE_ARCH"] = "sm86"
    DeviceInfo.sm_version, DeviceInfo.sm_major, DeviceInfo.sm_minor = 86, 8, 6

    def init_sm_version(runtime: Any) -> None:
        # The first picks the instructions, and the second is what they are assembled for.
        runtime.sm_version = 86
        runtime.sm_version_str = f"{major}{minor}{'a' if major >= 9 else ''}"

    KernelRuntime.init_sm_version = init_sm_version


def humming_call(x: torch.Tensor, num_outputs: int) -> Callable[[Any], torch.Tensor]:
    from humming.layer import HummingLayer

    weights = {"dtype": "uint4", "group_size": GROUP_SIZE}
    layer = HummingLayer(num_outputs, x.shape[1], weights, {"dtype": "int8"}, torch_dtype=x.dtype)
    layer.cuda().load_from_unquantized(x.new_empty(num_outputs, x.shape[1]).normal_())
    layer.transform()
    return lambda _: layer(x)


def measure(shape: Shape, with_humming: bool) -> dict[str, float]:
    """Returns median microseconds. `quantise_us` is a part of `int8_us`."""
    work = Int8Product(shape, None, "cuda")
    layers = timing.rotating_inputs(work.draw, work.bytes_read())
    calls: dict[str, Callable[[ops.Int8Layer], Any]] = {
        "marlin_us": work.on_marlin,
        "int8_us": functools.partial(work.on_int8, tiles=ops.Tiles()),
        "quantise_us": lambda layer: layer.quantise(work.x),
    }
    if with_humming:
        calls["humming_us"] = humming_call(work.x, shape["outputs"])
    replays = {name: timing.GraphReplay(call, layers) for name, call in calls.items()}
    times = timing.time_interleaved(list(replays.values()), rounds=9)
    error = checking.worst_row_error(replays["int8_us"].output, replays["marlin_us"].output)
    medians = dict(zip(calls, map(statistics.median, times), strict=True))
    return medians | {"worst_row_error": round(error, 4)}


def results() -> Iterator[dict[str, Any]]:
    for name, sizes in (LARGEST_OF_27B | OTHERS).items():
        shape = sizes | {"rows": ROWS}
        yield {"matrix": name} | shape | measure(shape, with_humming=name in LARGEST_OF_27B)


if __name__ == "__main__":
    torch.manual_seed(0)
    emit_ampere_code()
    with torch.inference_mode():
        write_record(Path(sys.argv[1]), list(results()), architecture="8.6")
