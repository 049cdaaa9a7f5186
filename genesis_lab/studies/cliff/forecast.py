"""What the memory model expects of a cliff's servers. It has no word on an unknown model."""

import math
from dataclasses import replace

from genesis_lab.errors import InputError
from genesis_lab.server import command
from genesis_lab.server.command import GIB
from genesis_lab.server.local import choose_device
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.fit import LIGHT, LIKELY, Fit, fit_on_gpu

CPU_BLOCK_TOKENS = 128


def _fit(spec: ServerSpec, device: str) -> Fit | None:
    try:
        if choose_device(device, spec) == "cpu":
            served = Deployment.of(replace(spec, engine=command.engine_options(spec, "cpu")))
            fit = Fit(served, 2**50, block_tokens=CPU_BLOCK_TOKENS)
        else:
            fit = fit_on_gpu(spec)
        fit.longest_boot(LIKELY)
    except InputError:
        return None
    return fit


def longest_boot(spec: ServerSpec, device: str, limit: int) -> int | None:
    """The limit itself, if it has any chance."""
    if (fit := _fit(spec, device)) is None:
        return None
    return limit if fit.boots(LIGHT, limit) else min(fit.longest_boot(LIKELY), limit)


def admitted(spec: ServerSpec, device: str, reported_tokens: int) -> int:
    """The `max_model_len` that fits the cache of a boot which logged that size."""
    if (fit := _fit(spec, device)) is None:
        return reported_tokens
    asked = fit.deployment.max_model_len
    blocks = round(reported_tokens / asked * fit.layout.blocks_needed(asked))
    return fit.layout.admits(blocks, 4 * max(reported_tokens, fit.deployment.full_context))


def least_cache_gib(spec: ServerSpec, device: str, max_model_len: int) -> float | None:
    if (fit := _fit(spec, device)) is None:
        return None
    size = (fit.layout.blocks_needed(max_model_len) + 1) * fit.layout.block_bytes
    return math.ceil(1000 * size / GIB) / 1000
