"""Replaces allowances with what a boot's log measured."""

from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.registry import all_patches
from genesis_lab.errors import InputError
from genesis_lab.server import log_stats, options
from genesis_lab.server.command import GIB
from genesis_lab.sizing import buffers, scratch
from genesis_lab.sizing.allowances import Interval
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.fit import Fit

# The log rounds to hundredths of a GiB, and boots differ by about as much.
LOG_NOISE_BYTES = 0.015 * GIB
# Past this, the log is taken to be of another model.
MAX_WEIGHTS_RATIO = 5
# How far the headroom may be from the log's, at other settings.
HEADROOM_SPREAD = 0.15


def _fit_of_logged_boot(fit: Fit, log: str) -> Fit:
    """Returns the fit for the log's own settings, which may differ from those asked about."""
    logged = log_stats.logged_options(log)
    if logged is None:
        return fit
    engine, patches = logged
    known_patches = tuple(patch for patch in patches if patch in all_patches())
    spec = replace(
        fit.deployment.spec, engine=options.validate(engine), env={}, patches=known_patches
    )
    same_drafter = spec.speculation.get("method") == fit.deployment.spec.speculation.get("method")
    draft_config = fit.deployment.draft_config if same_drafter else None
    return replace(fit, deployment=Deployment(spec, fit.deployment.config, draft_config))


def calibrate(fit: Fit, log: str) -> Fit:
    """Returns the fit with the allowances that the log measured.

    The log must be of the same checkpoint on the same kind of GPU.
    """
    stats = log_stats.memory_stats(log)
    logged_fit = _fit_of_logged_boot(fit, log)
    if stats.weights_gib is None:
        raise InputError("it has no `Model loading took` line, so there is nothing to learn.")
    loaded_bytes = stats.weights_gib * GIB
    counted_bytes = sum(logged_fit.counted_weights.values())
    if not 1 / MAX_WEIGHTS_RATIO < loaded_bytes / counted_bytes < MAX_WEIGHTS_RATIO:
        raise InputError(
            f"it loaded {stats.weights_gib:g} GiB of weights, and this model has about "
            f"{counted_bytes / GIB:.3g}. Is it the log of another model?"
        )
    # With another tensor parallel size, what could not be counted is split as well.
    rank_ratio = logged_fit.deployment.model.ranks / fit.deployment.model.ranks
    changes: dict[str, Any] = {
        "weights_factor": Interval(1, 1, 1),
        "weights_offset": Interval.around(
            (loaded_bytes - counted_bytes) * rank_ratio, LOG_NOISE_BYTES
        ),
    }
    measured = ["weights"]
    if stats.free_gib is not None:
        changes["context"] = Interval.around(fit.card_bytes - stats.free_gib * GIB, LOG_NOISE_BYTES)
        if not 0 <= changes["context"].likely <= fit.card_bytes / 2:
            raise InputError(
                f"its card had {stats.free_gib:g} GiB free, and this one has "
                f"{fit.card_bytes / GIB:.3g} in all. Say which card it is."
            )
        measured.append("free memory")
    if stats.graphs_gib and logged_fit.counted_graphs:
        graphs_factor = stats.graphs_gib * GIB / logged_fit.counted_graphs
        changes["graphs_factor"] = Interval(0.9, 1, 1.1).times(graphs_factor)
        measured.append("CUDA graphs")
    if stats.free_gib and stats.free_after_gib and stats.kept_gib:
        used_gib = stats.free_gib - stats.free_after_gib - (stats.committed_gib or 0)
        used_gib -= log_stats.head_change_gib(log)
        other_bytes = (used_gib - stats.weights_gib - (stats.graphs_gib or 0)) * GIB
        workspace = buffers.workspace_bytes(logged_fit.deployment) + scratch.workspace_bytes(
            logged_fit.deployment,
            logged_fit.deployment.max_model_len,
            logged_fit.layout.block_tokens,
        )
        changes["buffers"] = Interval.around(other_bytes - workspace, LOG_NOISE_BYTES)
        # Which freed tensors the allocator can use again depends on their sizes.
        spread = 0.01 if logged_fit.counted_headroom == fit.counted_headroom else HEADROOM_SPREAD
        headroom_factor = stats.kept_gib * GIB / logged_fit.counted_headroom
        changes["headroom_factor"] = Interval.around(1, spread).times(headroom_factor)
        measured += ["buffers", "headroom"]
    return replace(fit, allowances=fit.allowances._replace(**changes, measured=tuple(measured)))
