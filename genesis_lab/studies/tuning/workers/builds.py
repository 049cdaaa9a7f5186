"""In a worker: lists the Triton builds that a call needs, and compiles one without a GPU.

A build lands in Triton's cache on disk, where the process that times it finds it.
"""

import contextlib
import json
import pickle
import pkgutil
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime.jit import JITFunction

from genesis_lab.studies.tuning.workers.messages import Build, Resources


class _CompileOnlyDriver:
    """As much of a driver as Triton needs to compile."""

    def __init__(self, architecture: int) -> None:
        self._architecture = architecture

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._architecture, warp_size=32)

    def get_current_device(self) -> int:
        # Triton keeps a target for each device number, so each architecture gets its own.
        return self._architecture

    def get_current_stream(self, device: int) -> int:
        return 0


def set_target_architecture(architecture: int) -> None:
    """Makes Triton compile for this architecture, such as 86, without a GPU."""
    triton.runtime.driver.set_active(_CompileOnlyDriver(architecture))


def _lists_to_tuples(value: Any) -> Any:
    return tuple(map(_lists_to_tuples, value)) if isinstance(value, list) else value


@contextlib.contextmanager
def record_builds() -> Iterator[list[Build]]:
    """Yields a list in which Triton launches are recorded, instead of being compiled and run."""
    builds: list[Build] = []
    launch = JITFunction.run

    def record_build(fn: Any, compile: dict[str, Any], **_: object) -> bool:
        architecture = triton.runtime.driver.active.get_current_target().arch
        # Triton's own JSON would turn a named tuple among the constants into a list.
        source = compile["signature"], compile["constants"], compile["configs"][0]
        options = json.loads(compile["specialization_data"])["options"]
        options = {name: _lists_to_tuples(value) for name, value in options.items()}
        build = Build(
            function=f"{fn.module}:{fn.name}",
            key=str(compile["key"]),
            architecture=architecture,
            recipe=pickle.dumps((source, options)),
        )
        builds.append(build)
        return True

    def launch_uncached(kernel: JITFunction, *args: object, **kwargs: object) -> None:
        # A build that this process has loaded already would bypass the hook.
        with mock.patch.object(kernel, "device_caches", defaultdict(kernel.create_binder)):
            launch(kernel, *args, **kwargs)

    with triton.knobs.runtime.scope(), mock.patch.object(JITFunction, "run", launch_uncached):
        triton.knobs.runtime.jit_cache_hook = record_build
        yield builds


def load(build: Build) -> None:
    """Imports the kernel, which can take much longer than a build may."""
    pkgutil.resolve_name(build.function)


def _compile(build: Build) -> CompiledKernel:
    set_target_architecture(build.architecture)
    function = pkgutil.resolve_name(build.function)
    # Decorators such as `triton.heuristics` wrap the kernel.
    while not isinstance(function, JITFunction):
        function = function.fn
    (signature, constants, attributes), options = pickle.loads(build.recipe)
    return triton.compile(ASTSource(function, signature, constants, attributes), options=options)


def compile_build(build: Build) -> Resources:
    """Compiles the build into Triton's cache, and returns the resources that it uses."""
    cache_hits = []
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = lambda cache_hit, **_: cache_hits.append(cache_hit)
        kernel = _compile(build)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        binary.write(kernel.asm["cubin"])
        binary.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return Resources(
        registers=int(usage["REG"]),
        spill_bytes=int(usage["STACK"]),
        shared_bytes=kernel.metadata.shared,
        was_cached=all(cache_hits),
    )
