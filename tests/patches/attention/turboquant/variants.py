"""Which variants of our kernels Triton would compile for a piece of code."""

import functools

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, create_function_from_signature

from genesis_kernels.attention import launch

RTX_3090 = GPUTarget("cuda", 86, 32)
RTX_3090_MULTIPROCESSORS = 82


@functools.cache
def _binder(kernel):
    """Returns Triton's own rule for what a launch is specialised on."""
    compilable = JITFunction(kernel.fn, **kernel.kwargs)
    backend = make_backend(RTX_3090)
    return create_function_from_signature(compilable.signature, compilable.params, backend)


def record(monkeypatch):
    """Returns a set that gains (kernel, key) for each variant from now on.

    On a GPU these are real compiles, as vLLM's monitor sees them. Without one, no kernel runs.
    """
    variants = set()

    def record_launch(kernel, *args, grid, warmup, **kwargs):
        _, specialisation, options = _binder(kernel)(*args, **kwargs)
        variants.add((kernel.fn.__name__, str((specialisation, options))))

    def record_compile(fn, key, **_):
        variants.add((fn.name, str(key)))

    if triton.knobs.runtime.interpret:
        monkeypatch.setattr(InterpretedFunction, "run", record_launch)
        monkeypatch.setattr(launch, "_num_multiprocessors", lambda _: RTX_3090_MULTIPROCESSORS)
    else:
        monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", record_compile)
    return variants
