"""Replaces allowances with what a boot's log measured."""

from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.registry import all_patches
from genesis_lab.errors import InputError
from genesis_lab.server import log_figures, options
from genesis_lab.server.command import GIB
from genesis_lab.sizing import scratch
from genesis_lab.sizing.allowances import Span
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.fit import Fit

# The log rounds to hundredths of a GiB, and boots differ by about as much.
NOISE = 0.015 * GIB
# Past this, the log is taken to be of another model.
MAX_WEIGHTS_RATIO = 5


def _as_logged(fit: Fit, log: str) -> Fit:
    """The log's boot may have had other settings than those now asked about."""
    if (found := log_figures.logged_options(log)) is None:
        return fit
    engine, patches = found
    known = tuple(patch for patch in patches if patch in all_patches())
    spec = replace(fit.deployment.spec, engine=options.checked(engine), env={}, patches=known)
    same_drafter = spec.speculation.get("method") == fit.deployment.spec.speculation.get("method")
    draft_config = fit.deployment.draft_config if same_drafter else None
    return replace(fit, deployment=Deployment(spec, fit.deployment.config, draft_config))


def calibrated(fit: Fit, log: str) -> Fit:
    """The log must be of the same checkpoint on the same kind of card."""
    seen, then = log_figures.memory_stats(log), _as_logged(fit, log)
    if seen.weights_gib is None:
        raise InputError("it has no `Model loading took` line, so there is nothing to learn.")
    loaded, counted = seen.weights_gib * GIB, sum(then.counted_weights.values())
    if not 1 / MAX_WEIGHTS_RATIO < loaded / counted < MAX_WEIGHTS_RATIO:
        raise InputError(
            f"it loaded {seen.weights_gib:g} GiB of weights, and this model has about "
            f"{counted / GIB:.3g}. Is it the log of another model?"
        )
    # Under another split, what could not be counted is split as well.
    share = then.deployment.model.ranks / fit.deployment.model.ranks
    changes: dict[str, Any] = {
        "weights_factor": Span(1, 1, 1),
        "weights_offset": Span.around((loaded - counted) * share, NOISE),
    }
    measured = ["weights"]
    if seen.free_gib is not None:
        changes["context"] = Span.around(fit.card_bytes - seen.free_gib * GIB, NOISE)
        if not 0 <= changes["context"].likely <= fit.card_bytes / 2:
            raise InputError(
                f"its card had {seen.free_gib:g} GiB free, and this one has "
                f"{fit.card_bytes / GIB:.3g} in all. Say which card it is."
            )
        measured.append("free memory")
    if seen.graphs_gib and then.counted_graphs:
        changes["graphs_factor"] = Span(0.9, 1, 1.1).times(
            seen.graphs_gib * GIB / then.counted_graphs
        )
        measured.append("CUDA graphs")
    if seen.free_gib and seen.free_after_gib and seen.kept_gib:
        taken = seen.free_gib - seen.free_after_gib - (seen.committed_gib or 0)
        rest = (taken - seen.weights_gib - (seen.graphs_gib or 0)) * GIB
        length, block = then.deployment.max_model_len, then.layout.block_tokens
        workspace = scratch.workspace(then.deployment, length, block)
        changes["buffers"] = Span.around(rest - workspace, NOISE)
        # Which freed tensors the allocator can use again depends on their sizes.
        spread = 0.01 if then.sizing_peak == fit.sizing_peak else 0.25
        changes["kept_factor"] = Span.around(1, spread).times(
            seen.kept_gib * GIB / then.sizing_peak
        )
        measured += ["buffers", "headroom"]
    return replace(fit, allowances=fit.allowances._replace(**changes, measured=tuple(measured)))
