"""GL11: top-k and top-p use all of the GPU."""

from collections.abc import Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.traffic import Traffic

SAMPLE = "vllm.v1.worker.gpu.sample"


def install(_: Mapping[str, Any]) -> None:
    from genesis_lab.patches.layers.heads import _top_k

    _top_k.install()


def _unreached_reason(_: Traffic) -> str:
    return "it needs requests with a small top-k, or DFlash2"


GL11 = Patch(
    id="GL11",
    name="tournament-top-k",
    purpose=(
        "Stock applies top-k and top-p with one program per row, which walks the whole vocabulary "
        "several times. This finds the best tokens with all of the GPU, and keeps the same ones. "
        "It also picks DFlash2's candidates."
    ),
    applies_when="requests sample with a top-k of at most 128 on a GPU, or DFlash2 drafts",
    applies=lambda engine: engine.on_gpu,
    why_unreached=_unreached_reason,
    install=install,
    counts="steps cut by top-k, and picks of DFlash2's candidates",
    depends_on=(
        f"{SAMPLE}.states:SamplingStates",
        f"{SAMPLE}.sampler:Sampler._sample_random",
        "vllm.model_executor.layers.logits_processor:_topk",
        "vllm.v1.worker.gpu_worker:Worker.compile_or_warm_up_model",
    ),
    credit="genesis-lab",
    preset="recommended",
)

PATCHES = (GL11,)
