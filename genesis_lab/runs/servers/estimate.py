"""Says, before the first boot, which model a run will serve and roughly how long it will take."""

import math
import os
from dataclasses import dataclass

from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.server import gpus


@dataclass(frozen=True)
class TypicalSpeed:
    boot_seconds: int
    prefill_tok_s: int
    decode_tok_s: int


# Rough figures for SmolLM2 on a CPU, and for a 27B on a 3090.
ON_A_CPU = TypicalSpeed(boot_seconds=40, prefill_tok_s=200, decode_tok_s=10)
ON_A_GPU = TypicalSpeed(boot_seconds=150, prefill_tok_s=1000, decode_tok_s=50)


def runs_on_a_gpu(experiment: ServerExperiment) -> bool:
    if experiment.device == "auto":
        return bool(gpus.list_visible(os.environ))
    return experiment.device == "cuda"


def typical_speed(experiment: ServerExperiment) -> TypicalSpeed:
    return ON_A_GPU if runs_on_a_gpu(experiment) else ON_A_CPU


def sentences(experiment: ServerExperiment, boots: str, seconds: float, basis: str) -> list[str]:
    """`boots` is their number in words, and `basis` says what the time rests on."""
    device = "the GPU" if runs_on_a_gpu(experiment) else "the CPU"
    return [
        f"Model: {experiment.model}, on {device}.",
        f"Boots: {boots}. Time: roughly {math.ceil(seconds / 60):,} min, {basis}.",
    ]
