"""PN26 and PN57: TurboQuant's codebooks without solving for them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around

# The positive centroids at unit variance, by bits, where vLLM's solver stops. A head's elements
# have a variance of one over its size. A test compares the result with vLLM's, bit for bit.
UNIT_CENTROIDS = {
    3: (0.24498359555, 0.755645507286, 1.343180013387, 2.150349550193),
    4: (
        0.128427660743,
        0.388137790895,
        0.65687991853,
        0.942448243276,
        1.256257569672,
        1.617881759577,
        2.068447118683,
        2.730922218774,
    ),
}
HEAD_SIZES = (64, 128, 256, 512)


def install(_: Mapping[str, Any]) -> None:
    import torch
    from vllm.v1.attention.backends import turboquant_attn

    @around(turboquant_attn, "get_centroids")
    def get_centroids(
        stock: Callable[[int, int], torch.Tensor], head_size: int, bits: int
    ) -> torch.Tensor:
        if head_size not in HEAD_SIZES or bits not in UNIT_CENTROIDS:
            return stock(head_size, bits)
        engagement.count("PN26")
        positive = [centroid / head_size**0.5 for centroid in UNIT_CENTROIDS[bits]]
        negative = [-centroid for centroid in reversed(positive)]
        return torch.tensor(negative + positive, dtype=torch.float32)


PN26 = Patch(
    id="PN26",
    name="tq-prebuilt-centroids",
    flag="GENESIS_ENABLE_PN26_TQ_UNIFIED",
    purpose=(
        "Every worker solves for TurboQuant's codebook when it boots. This ships the answer for "
        "head sizes 64, 128, 256 and 512, equal to the solver's in every bit."
    ),
    applies_when="the cache is TurboQuant",
    applies=lambda engine: engine.turboquant,
    install=install,
    counts="layers that took a ready codebook",
    depends_on=("vllm.v1.attention.backends.turboquant_attn:get_centroids",),
    credit="Genesis; vllm#41418",
    preset="recommended",
    at_boot=True,
)

PN57 = replace(
    PN26,
    id="PN57",
    name="tq-centroid-disk-cache",
    flag="GENESIS_ENABLE_PN57_TQ_CENTROIDS_DISK_CACHE",
    purpose=(
        "In Genesis this saved solved codebooks to disk. PN26's need no file and no first solve, "
        "so the two ids are one switch."
    ),
    alias_of="PN26",
)

PATCHES = (PN26, PN57)
