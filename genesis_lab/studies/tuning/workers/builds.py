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
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from genesis_lab.studies.tuning.workers.messages import Build, Resources


class _AbsentCard:
    """As much of a driver as Triton needs to compile."""

    def __init__(self, architecture: int) -> None:
        self._architecture = architecture

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._architecture, 32)

    def get_current_device(self) -> int:
        # Triton keeps a target for each device number, so each architecture gets its own.
        return self._architecture

    def get_current_stream(self, device: int) -> int:
        return 0


def pretend(architecture: int) -> None:
    triton.runtime.driver.set_active(_AbsentCard(architecture))


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


@contextlib.contextmanager
def listed() -> Iterator[list[Build]]:
    """Inside, a Triton launch is noted instead of compiled and run."""
    builds: list[Build] = []
    launch = JITFunction.run

    def note(fn: Any, compile: dict[str, Any], **_: Any) -> bool:
        architecture = triton.runtime.driver.active.get_current_target().arch
        # Triton's own JSON would turn a named tuple among the constants into a list.
        source = compile["signature"], compile["constants"], compile["configs"][0]
        options = json.loads(compile["specialization_data"])["options"]
        recipe = pickle.dumps((source, {k: _tupled(v) for k, v in options.items()}))
        builds.append(Build(f"{fn.module}:{fn.name}", str(compile["key"]), architecture, recipe))
        return True

    def launch_uncached(kernel: Any, *args: Any, **kwargs: Any) -> None:
        # A build that this process has loaded already would bypass the hook.
        with mock.patch.object(kernel, "device_caches", defaultdict(kernel.create_binder)):
            launch(kernel, *args, **kwargs)

    with triton.knobs.runtime.scope(), mock.patch.object(JITFunction, "run", launch_uncached):
        triton.knobs.runtime.jit_cache_hook = note
        yield builds


def load(build: Build) -> None:
    """Imports the kernel, which can take much longer than a build may."""
    pkgutil.resolve_name(build.function)


def compiled(build: Build) -> Any:
    pretend(build.architecture)
    function = pkgutil.resolve_name(build.function)
    # Decorators such as `triton.heuristics` wrap the kernel.
    while not isinstance(function, JITFunction):
        function = function.fn
    source, options = pickle.loads(build.recipe)
    return triton.compile(ASTSource(function, *source), options=options)


def compile_build(build: Build) -> Resources:
    hits = []
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
        kernel = compiled(build)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        binary.write(kernel.asm["cubin"])
        binary.flush()
        words = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(words, text=True)))
    return Resources(int(usage["REG"]), int(usage["STACK"]), kernel.metadata.shared, all(hits))
