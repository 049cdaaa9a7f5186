"""Compiles the launch that `attend` really makes for cards that are not here."""

import os
import subprocess
import sys

import pytest

SHARED_MEMORY_LIMIT = 99 * 1024


def compile_for(preset, architectures):
    import torch
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import JITFunction, mangle_type

    from genesis_kernels.turboquant.attention import attend
    from genesis_kernels.turboquant.layout import SlotLayout

    def compile_only(kernel, *args, grid, warmup, num_warps=4, num_stages=3, **constants):
        types = dict(zip(kernel.arg_names, map(mangle_type, args), strict=False))
        source = ASTSource(kernel, types | dict.fromkeys(constants, "constexpr"), constants)
        options = {"num_warps": num_warps, "num_stages": num_stages}
        for architecture in architectures:
            built = triton.compile(source, GPUTarget("cuda", int(architecture), 32), options)
            print(built.metadata.shared)

    JITFunction.run = compile_only
    layout = SlotLayout.of(preset, 256)
    attend(
        torch.zeros(4, 24, 256, dtype=torch.bfloat16),
        torch.zeros(2, 64, 4, layout.size, dtype=torch.uint8),
        *(torch.zeros(shape, dtype=torch.int32) for shape in ((1, 2), 2, 1)),
        layout=layout,
        centroids=torch.zeros(2**layout.key_bits),
        scale=0.5,
        max_query_length=4,
    )


@pytest.mark.parametrize("preset", ["turboquant_k8v4", "turboquant_4bit_nc", "turboquant_3bit_nc"])
def test_the_27b_shape_compiles_within_shared_memory(preset):
    # In a process of its own, because Triton chooses its interpreter at import.
    env = os.environ | {"TRITON_INTERPRET": "0"}
    words = [sys.executable, __file__, preset, "86", "89", "120"]
    shared = subprocess.check_output(words, env=env, text=True).split()
    assert len(shared) >= 6
    assert max(map(int, shared)) <= SHARED_MEMORY_LIMIT


if __name__ == "__main__":
    compile_for(sys.argv[1], sys.argv[2:])
