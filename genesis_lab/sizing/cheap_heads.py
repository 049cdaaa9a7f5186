"""Counts what GL4 and GL5 add to a GPU's weights, and what they take off it."""

import math

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.layers.heads._settings import HOST_VARIABLE
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.quantisation import UNQUANTISED_BITS, bits_by_layer

# A row has a float32 scale, and half a byte per column. Its columns are padded to this multiple.
COLUMN_MULTIPLE = 256


def _copy_bytes(model: ModelShape) -> float:
    if bits_by_layer(model.setting("quantization_config"), None)("lm_head") != UNQUANTISED_BITS:
        return 0
    columns = math.ceil(model.size("hidden_size") / COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    return model.size("vocab_size") / model.ranks * (columns / 2 + 4)


def _running(deployment: Deployment) -> set[str]:
    if deployment.spec.engine.get("enable_lora") or deployment.weights_may_change:
        return set()
    applicable = {"GL4", "GL5"} if deployment.spec.features.has_drafter else {"GL5"}
    return applicable & set(deployment.patches)


def _drafter_shares_head(deployment: Deployment) -> bool:
    is_gemma_assistant = "backbone_hidden_size" in (deployment.draft_config or {})
    has_own_head = deployment.has_draft_model or is_gemma_assistant
    return deployment.spec.features.has_drafter and not has_own_head


def copy_bytes(deployment: Deployment) -> float:
    """Returns the bytes of the 4-bit copies."""
    running = _running(deployment)
    target_bytes = _copy_bytes(deployment.model)
    if deployment.drafter is None or _drafter_shares_head(deployment):
        return target_bytes if running else 0
    drafter_bytes = _copy_bytes(deployment.drafter)
    return ("GL5" in running) * target_bytes + ("GL4" in running) * drafter_bytes


def head_is_on_host(deployment: Deployment) -> bool:
    running = _running(deployment)
    if "GL5" not in running or not _copy_bytes(deployment.model):
        return False
    drafter_reads_it_all = _drafter_shares_head(deployment) and "GL4" not in running
    return bool(deployment.patches["GL5"][HOST_VARIABLE]) and not drafter_reads_it_all


def may_step_aside(deployment: Deployment) -> bool:
    """Returns whether a launch that needs the copies' memory gets it."""
    is_named = _running(deployment) & set(deployment.plan.named)
    return not (is_named or head_is_on_host(deployment))
