"""Compiles every launch that ships, for cards that are not here."""

import contextlib
import itertools

import pytest

from genesis_lab.catalogue import tuning_table
from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.studies.tuning.experiment import SHARED_KIB
from genesis_lab.studies.tuning.workers.benches import NO_GPU, worker_environment
from genesis_lab.studies.tuning.workers.compilers import CompilerPool
from genesis_lab.studies.tuning.workers.process import Worker

ARCHITECTURES = (86, 89, 90, 120)
PRESETS = all_kernels()["tq-attention"].formats
SHAPE_27B = {"heads": 24, "kv_heads": 4, "head_size": 256}
PACKAGED = tuning_table.read(tuning_table.PACKAGED)


@pytest.fixture(scope="module")
def oversized_builds():
    """Returns a function that lists the builds that spill or exceed the card's shared memory."""
    env = worker_environment(NO_GPU)
    with (
        contextlib.closing(Worker(env)) as lister,
        contextlib.closing(CompilerPool(env, 300)) as pool,
    ):

        def find(function, architecture, calls, spill_bytes=0):
            name = f"tests.kernels.shipped_builds:{function}"
            pending = []
            for call in calls:
                builds = lister.call(name, architecture, *call, timeout=300)
                assert builds
                pending += [(call, build.function, pool.submit(build)) for build in builds]
            limit = 1024 * SHARED_KIB[architecture]
            oversized = []
            for call, kernel_name, future in pending:
                resources = future.result()
                if resources.spill_bytes > spill_bytes or resources.shared_bytes > limit:
                    oversized.append((call, kernel_name, resources))
            return oversized

        yield find


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_default_launch_fits(oversized_builds, architecture):
    shapes = [
        SHAPE_27B | {"format": preset, "rows": rows}
        for preset, rows in itertools.product(PRESETS, (1, 4))
    ]
    calls = [("tq-attention", shape, {}) for shape in shapes]
    assert oversized_builds("tunable_kernel_builds", architecture, calls) == []


# Hopper has kernels of its own for these pages.
@pytest.mark.parametrize("architecture", [86, 89, 120])
def test_attention_over_stocks_pages_fits(oversized_builds, architecture):
    gemma = {"heads": 32, "kv_heads": 4, "head_size": 512}
    shapes = [SHAPE_27B | {"rows": rows} for rows in (1, 4, 8)] + [gemma | {"rows": 4}]
    formats = ("bfloat16", "fp8_e4m3", "int8_per_token_head")
    calls = [("attention", shape | {"format": name}, {}) for shape in shapes for name in formats]
    calls += [("tq-attention", gemma | {"format": PRESETS[0], "rows": 4}, {})]
    # 48 rows in one program spill a few registers, and are still faster than two programs of 24.
    assert oversized_builds("tunable_kernel_builds", architecture, calls, spill_bytes=96) == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_stores_the_expansion_and_sparse_values_fit(oversized_builds, architecture):
    shapes = [(SHAPE_27B | {"format": preset, "rows": 4},) for preset in PRESETS]
    assert oversized_builds("untuned_builds", architecture, shapes) == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_packaged_table_fits(oversized_builds, architecture):
    entries = [(entry.kernel, entry.shape, entry.settings) for entry in PACKAGED]
    assert entries
    assert oversized_builds("tunable_kernel_builds", architecture, entries) == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_step_of_prefill_fits(oversized_builds, architecture):
    gdn = {"key_heads": 16, "heads": 48, "key_size": 128, "value_size": 128, "rows": 4096}
    assert oversized_builds("tunable_kernel_builds", architecture, [("gdn-prefill", gdn, {})]) == []
    shape = SHAPE_27B | {"format": PRESETS[0], "rows": 4128}
    assert oversized_builds("prefill_step_builds", architecture, [(shape,)]) == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_cheap_heads_fit(oversized_builds, architecture):
    assert oversized_builds("head_builds", architecture, [(248320, 5120)]) == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_small_kernels_of_a_decode_step_fit(oversized_builds, architecture):
    assert oversized_builds("small_kernel_builds", architecture, [(4,), (16,)]) == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernels_of_a_long_block_fit(oversized_builds, architecture):
    assert oversized_builds("long_block_builds", architecture, [("float32",), ("float16",)]) == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_int8_prefill_fits(oversized_builds, architecture):
    # The 27B's feed-forward layer, as GPTQ and as AWQ with small groups, and Gemma's widest input.
    layers = [(34816, 5120, 128, False), (5120, 17408, 32, True), (5376, 21504, 128, False)]
    assert oversized_builds("int8_builds", architecture, layers) == []
    experts = {"outputs": 1024, "inputs": 2048, "experts": 256, "used": 8, "rows": 64}
    calls = [("int8-product", experts, {})]
    assert oversized_builds("tunable_kernel_builds", architecture, calls) == []


# SM 8.6 has no FP8 product.
@pytest.mark.parametrize("architecture", ARCHITECTURES[1:])
def test_the_launch_that_p81_uses_without_a_table_fits(oversized_builds, architecture):
    shape = {"outputs": 5120, "inputs": 6144, "rows": 8}
    assert (
        oversized_builds("tunable_kernel_builds", architecture, [("fp8-matmul", shape, {})]) == []
    )
