"""What the memory model predicts for a cliff's servers. It predicts nothing for unknown models."""

import math

from genesis_lab.errors import InputError
from genesis_lab.server.command import GIB
from genesis_lab.server.local import choose_device
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.fit import LIGHT, LIKELY, Fit
from genesis_lab.sizing.on_device import fit_on_device


def _fit(spec: ServerSpec, device: str) -> Fit | None:
    try:
        return fit_on_device(spec, choose_device(device, spec))
    except InputError:
        return None


def longest_boot(spec: ServerSpec, device: str, limit: int) -> int | None:
    """Returns the longest `max_model_len` that is likely to boot, or `limit` if it has a chance."""
    if (fit := _fit(spec, device)) is None:
        return None
    return limit if fit.boots(LIGHT, limit) else min(fit.longest_boot(LIKELY), limit)


def max_model_len_for_cache(spec: ServerSpec, device: str, logged_cache_tokens: int) -> int:
    """Returns the `max_model_len` that fits the KV cache of a boot which logged that size."""
    if (fit := _fit(spec, device)) is None:
        return logged_cache_tokens
    requested = fit.deployment.max_model_len
    blocks = round(logged_cache_tokens / requested * fit.layout.blocks_needed(requested))
    return fit.layout.admits(blocks, 4 * max(logged_cache_tokens, fit.deployment.full_context))


def least_cache_gib(spec: ServerSpec, device: str, max_model_len: int) -> float | None:
    """Returns the smallest KV cache with which that length boots, rounded up to 0.001 GiB."""
    if (fit := _fit(spec, device)) is None:
        return None
    cache_bytes = (fit.layout.blocks_needed(max_model_len) + 1) * fit.layout.block_bytes
    return math.ceil(1000 * cache_bytes / GIB) / 1000
