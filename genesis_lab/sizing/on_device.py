"""The memory model of a server that a study is about to boot, on a GPU or on the CPU."""

from dataclasses import replace

from genesis_lab.errors import InputError
from genesis_lab.server import command
from genesis_lab.server.spec import Device, ServerSpec
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.fit import LIKELY, Fit, fit_on_gpu

CPU_BLOCK_TOKENS = 128
# On a CPU, only the KV cache's size limits a server.
UNLIMITED_BYTES = 2**50


def fit_on_device(spec: ServerSpec, device: Device) -> Fit | None:
    """Returns the server's memory model, or None if it cannot be modelled."""
    try:
        if device == "cpu":
            on_cpu = replace(spec, engine=command.engine_options(spec, "cpu"))
            fit = Fit(Deployment.from_spec(on_cpu), UNLIMITED_BYTES, block_tokens=CPU_BLOCK_TOKENS)
        else:
            fit = fit_on_gpu(spec)
        # A fit is lazy, so it refuses a model only when it is asked something.
        fit.breakdown(LIKELY, fit.deployment.full_context)
    except InputError:
        return None
    return fit
